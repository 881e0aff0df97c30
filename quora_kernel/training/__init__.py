"""From prepared arrays to an ensemble's decisions."""
