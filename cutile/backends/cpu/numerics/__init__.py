"""Arithmetic on lanes, with the GPU's rounding.

A register holds float32, tfloat32 and float64 as LLVM's floats, a bool as one bit, and any other dtype as an integer
with its bits.
"""
