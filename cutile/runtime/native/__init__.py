"""Cython: `warm` is the launch path, and `xla` has XLA's handlers. The `.pxi` files are their parts."""
