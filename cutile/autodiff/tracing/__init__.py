"""Differentiates a Python function of kernel calls, by running it on stand-ins for its arrays."""
