"""Tests, effects and checks of a fitted model."""
