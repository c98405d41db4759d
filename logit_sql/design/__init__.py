"""From terms and a profile of the data to the model's columns."""
