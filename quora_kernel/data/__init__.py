"""How do texts become arrays? Tokens, statistics and the embedding, fitted as `Features`."""
