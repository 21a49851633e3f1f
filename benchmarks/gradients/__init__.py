"""Derived backward passes, beside hand-written ones."""
