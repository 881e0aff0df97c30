"""Kernels for other competitions, on the same bundler. They need the extra "extras"."""
