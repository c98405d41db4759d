"""From a table to a fitted model, with its covariance, tables and warnings."""
