"""Runs loads ahead of the products that use them, and products beside the arithmetic around them."""
