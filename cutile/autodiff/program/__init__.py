"""A kernel while it is being derived, and the tools that every transform of it uses.

    arrays       its arrays, and accesses to them that can be moved to another array
    additions    the op that adds to a gradient
    pointers     arrays that are chosen at run time
    dataflow     activity analysis, and the removal of what no result needs
    numbering    the numbers of blocks and of iterations
    motion       slices of a block, hoisting, and early loads

A transform takes an `ir.Block`, and changes it in place.
"""
