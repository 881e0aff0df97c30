"""For each competition, how to sample its input, score it and project its time."""
