"""From a kernel call to the launches of its derivative.

    forms, binding                all that a plan depends on, and the caches by it
    primal                        the kernel's IR, made ready
    tangents, forward, reverse    the plan of each mode
    collisions                    the plan that checked execution adds
    plans, derived                a plan's steps, and its kernels

Only `binding` and `plans` ever see a framework's arrays.
"""
