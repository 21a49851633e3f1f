"""`ct.call` and `ct.op` in each framework.

A module with a framework's name has `call(grid, kernel, skeleton, values, like)`, which gives a list of the outputs.
If the framework can differentiate, it also has `differentiably(op, args, kwargs)`.
"""
