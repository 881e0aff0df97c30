"""The home-only half of each other competition: its scoring, its dry run and its input."""
