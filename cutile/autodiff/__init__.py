"""Derives the derivatives of a kernel from its IR: linearise, then transpose. docs/architecture.md has the outline.

    transforms, tracing, tracers, array_kernels    `ct.grad`, `ct.vjp` and `ct.jvp`
    calls, forms, binding, tuning, launches        the JVP and the VJP of one kernel call, for any framework
    tangents, forward, reverse                     from a kernel to the plan of each mode
    plans, derived                                 a plan's steps, and its kernels

    primal, pointers                               the kernel's IR, made ready
    shifts, invariance                             the maxima of softmaxes, which need no derivative
    linearization, partials, linear_ops            forward mode
    transposition, rearrangements                  reverse mode
    scratch, replay                                tapes for loops, and logs for what is read back

    inspector, footprints, hazards                 which elements each block touches
    schedule, accumulation                         how each gradient is summed in memory
    regrouping, coarsening                         sums in registers: within a block, and over many
    interchange, retiling, orientation             a kernel of its own for the gradient of a product's factor
    arrays, dataflow, motion                       what all of these share
"""
