"""Cross-validation, thresholds, ablations and their report."""
