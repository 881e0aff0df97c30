"""How do I write a network? The recurrent layer, its cells, other layers and the networks."""
