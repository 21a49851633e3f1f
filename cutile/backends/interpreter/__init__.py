"""Runs the tile IR on NumPy, one block after another. This is the reference semantics of the language."""

from cutile.backends.interpreter.program import Program, compile_kernel

__all__ = ["Program", "compile_kernel"]
