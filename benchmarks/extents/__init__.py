"""Tiles whose extents are not powers of two, and ragged arrays with default padding."""
