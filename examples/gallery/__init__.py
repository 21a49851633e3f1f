"""Kernels of the kind that real models use. Each docstring gives the kernel's grid; README.md lists them."""
