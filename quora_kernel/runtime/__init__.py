"""What does any kernel need? Settings, errors, input, output, the clock, devices and workers."""
