"""Mergeable sums over rows, and the kernels that add them up."""
