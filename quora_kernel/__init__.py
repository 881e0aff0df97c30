"""Fast, tested Kaggle kernels for Quora Insincere Questions Classification."""

__version__ = "0.1.0"
