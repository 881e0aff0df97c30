"""What a network is given, and the bidirectional layer that reads it."""

from quora_kernel.engine.batch import Batch, Pools, Recurrent

__all__ = ["Batch", "Pools", "Recurrent"]
