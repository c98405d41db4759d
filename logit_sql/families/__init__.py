"""Each model's per-row mathematics, as expressions, so that NumPy and SQL run the same definition.

A model is a response (binary, multinomial or ordinal) and a link. `registry` names the pairs that are offered.
"""
