"""Analyses of the tile IR that passes and back ends share. They compute facts and change nothing."""
