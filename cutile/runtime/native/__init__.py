"""Cython: `warm` launches, `host` runs kernels on the CPU, and `xla` has XLA's handlers. The `.pxi` are parts."""
