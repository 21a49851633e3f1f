"""How logical blocks map onto thread blocks, how many threads each gets, and the passes that reshape its loops."""
