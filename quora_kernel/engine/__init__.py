"""Why is it fast? Packed batches, one scan, fused gates and pooling, and the choice of matrix products."""
