"""Kernels as people write them, with the tile sizes that people choose. They stay as they are: the compiler changes."""
