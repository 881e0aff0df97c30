"""What does any kernel need? Options, errors, input, tables, output, the clock, devices and workers."""
