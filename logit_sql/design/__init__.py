"""From terms and a census of the data to the model's columns."""
