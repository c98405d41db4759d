"""From whatever the user passes, files above all, to a table."""
