"""Kernels as functions of any framework's arrays. `cutile_adapters.calls` has each framework's side.

call, op        `ct.call` and `ct.op`
frameworks      finds the adapter for a call's arrays. Adapters import this package, which imports none of them
application     one call of an op, and its hand-written derivatives
containers      an op's nested arguments and results
constants       the arguments that hold no arrays, kept as they were for an op's rules
axes            an op's independent axes, along which it may be sharded
wrappers        kernels derived from another's IR: flat, batched, or with scalars in memory
exporting       kernels as text, for the files of `torch.export` and `jax.export`
symbolic        extents that a tracer has left open
"""
