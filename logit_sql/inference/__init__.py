"""Tests, effects and model checks."""
