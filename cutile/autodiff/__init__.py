"""Derives the derivatives of a kernel from its IR: linearise, then transpose. docs/architecture.md has the outline.

calls                           the JVP and the VJP of one kernel call, for any framework
primal, pointers                the kernel's IR, made ready
shifts, invariance              the maxima of softmaxes, which need no derivative
linearization, partials         forward mode
transposition, rearrangements   reverse mode
linear_ops, arrays, dataflow    what the two share
scratch, replay                 tapes for loops, and logs for what is read back
inspector, footprints, hazards  which elements each block touches
accumulation                    how gradients are summed in memory
tangents, forward, reverse      from those to a plan
plans, derived                  a plan's steps, and its kernels
"""
