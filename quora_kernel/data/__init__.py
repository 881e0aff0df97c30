"""How do questions become arrays? Text, statistics, vectors, and their preparation."""
