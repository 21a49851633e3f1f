"""The derivatives themselves.

    linearization, partials, linear_ops    forward mode
    transposition, rearrangements          reverse mode
    scratch, replay                        tapes for loops, and logs for what is read back
    shifts, invariance                     the maxima of softmaxes, which need no derivative

Nothing here depends on the sizes of a launch, but for how much scratch memory it gets.
"""
