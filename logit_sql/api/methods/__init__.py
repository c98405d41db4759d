"""The methods of `Fit`, a file for each subject."""
