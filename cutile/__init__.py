"""An open implementation of the cuTile tile-kernel language, for the arrays of any framework."""
