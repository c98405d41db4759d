"""Links: how a linear predictor becomes the probability of an event."""
