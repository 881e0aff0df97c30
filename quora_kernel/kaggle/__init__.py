"""The kernel's surroundings: its input, its clock, its log and its output."""
