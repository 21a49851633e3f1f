"""An abstract interpreter that runs a kernel's syntax tree, and leaves typed tile IR behind.

What is known at compile time is an ordinary Python value; what is not is a `Tile`, whose operations emit IR.
Calls are inlined, and so are loops over tuples and `static_iter`.

    kernel                      the entry point, `build_ir`
    source, bytecode            a function's text: finding it, and proving that it is what Python compiled
    syntax, subset              reading that text, and checking it
    access_paths, reachable     guards for what compile-time evaluation can read
    snapshots                   what those guards compare of a mutable object
    values, scopes, records     what variables hold, and where names are found
    sequences                   what a loop, a `*` or a builtin can take apart at compile time
    frame, stack, sizes         the state of one inlined call, and the limits on all of them
    paths, joins, choices       single-exit IR from branches, `break`, `continue` and `return`
    histories, checkpoints      what is recorded for the masks of absent lanes, and for the debugger
    statements, loops, carrying, ranges, managers             the rules for statements
    expressions, operators, members, calls, builtins, static  the rules for expressions
"""

# Importing these modules registers their rules.
from cutile.frontend import builtins, expressions, loops, managers, statements  # noqa: F401
from cutile.frontend.kernel import build_ir

__all__ = ["build_ir"]
