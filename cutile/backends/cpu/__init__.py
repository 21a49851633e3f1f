"""The back end for host arrays."""

from cutile.backends.interpreter import Program, compile_kernel

__all__ = ["Program", "compile_kernel"]
