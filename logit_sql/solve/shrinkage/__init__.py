"""Ridge, lasso and elastic net, by proximal Newton on sums."""
