"""Kernels as functions of any framework's arrays. `cutile_adapters.calls` has each framework's side."""
