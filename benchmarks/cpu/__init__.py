"""The CPU back end beside NumPy, SciPy and Numba."""
