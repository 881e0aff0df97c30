"""Local tools. Nothing here goes into a kernel."""
