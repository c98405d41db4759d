"""The kernel for large inputs, compiled with Numba. It runs any plan; no model's mathematics is here."""
