"""Summaries, plain language, plots and reports."""
