"""The places where rows live. Each is imported on first use."""
