"""The front end's last step: what only the language knows becomes plain IR, so that no pass or back end meets it.

    nibbles     4-bit integers become 8-bit ones, and 4-bit elements get their encodings in memory
    doubles     a Python float that was float32 only by default keeps its bits where it meets float64
    pairs       a complex tile becomes a pair of real ones, by the formulas of `complex_functions`

A pointer keeps its dtype, such as `pointer[complex64]`, so that it still counts the argument's own elements. Each
access goes through a `Bitcast` of it.
"""
