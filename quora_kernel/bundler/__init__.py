"""How do files become one script? It knows nothing of texts or models."""
