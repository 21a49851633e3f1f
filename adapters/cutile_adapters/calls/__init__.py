"""`ct.call` and `ct.op` in each framework.

A module with a framework's name has `call(grid, kernel, skeleton, values, like)`, which gives a list of the outputs.
If the framework can differentiate, it also has `tracked(values)`, which gives those that may need a gradient, and
`differentiably(op, args, kwargs)`.
"""
