"""Estimation from sums alone."""
