"""Kernels of scientific computing. Each module has a kernel, and an op that takes any framework's arrays."""
