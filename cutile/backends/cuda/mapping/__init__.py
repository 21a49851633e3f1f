"""How logical blocks map onto thread blocks, and how many threads each gets."""
