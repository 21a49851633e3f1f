"""Matrix products: which instruction computes each, how its operands reach shared memory, and what overlaps."""
