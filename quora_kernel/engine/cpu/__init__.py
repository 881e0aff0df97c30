"""The ragged engine: no padding, and a recurrence that is compiled for the CPU."""
