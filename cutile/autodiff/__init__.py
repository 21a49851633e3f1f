"""Derives the derivatives of a kernel from its IR: linearise, then transpose.

    transforms, tracing/        `ct.grad`, `ct.vjp` and `ct.jvp`
    calls, tuning, launches     the JVP and the VJP of one kernel call, for any framework
    planning/                   from a call to a list of launches
    summing/                    how gradients are summed
    calculus/                   forward mode, and its transpose
    inspection/                 which elements each block touches
    program/                    a kernel while it is being derived

Imports point down this list. docs/architecture.md follows a kernel through it.
"""
