"""The marginal likelihood of a model with a random intercept, and its maximum."""
