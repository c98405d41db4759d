"""Formula text to terms."""
