"""`ct.grad`, `ct.vjp` and `ct.jvp`, for frameworks that have no differentiation of their own, and a look inside.

`import cutile` loads this module, so it imports the rest of the package on first use.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from cutile.portable.call import Call, Output

if TYPE_CHECKING:
    from cutile.autodiff.launches import DerivedLaunch


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Gives `function(*primals)`, and its derivative in the direction `tangents`. This is forward mode.

    The function is made of `ct.call`s and ops. Arguments and results are arrays or Python floats, or containers of
    them. `tangents` has the structure of `primals`, with None for zero and for what is not a float.
    """
    from cutile.autodiff.tracing import modes

    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("ct.jvp takes the primals and the tangents as tuples; write (x,) for one")
    return modes.push_forward(function, tuple(primals), tuple(tangents))


def vjp(function: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Gives `function(*primals)`, and a function from a cotangent of that to a gradient for each of `primals`.

    This is reverse mode. Of the arrays that the kernels read, it copies only contiguous ones that are not
    differentiated. The others must not change meanwhile.
    """
    from cutile.autodiff.tracing import modes

    return modes.pull_back(function, primals)


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Gives the function that computes the gradient of `function`, whose result must be one number.

    `argnums` is the position of the argument to differentiate by, or a tuple of them for a tuple of gradients.
    """
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        from cutile.autodiff.tracing import modes

        if len(set(positions)) < len(positions) or not all(0 <= position < len(args) for position in positions):
            raise TypeError(f"argnums is {argnums}, but the call has {len(args)} positional arguments")

        def of_chosen(*chosen: Any) -> Any:
            replaced = dict(zip(positions, chosen, strict=True))
            return function(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

        gradients = modes.gradient(of_chosen, [args[position] for position in positions])
        return gradients[0] if isinstance(argnums, int) else gradients

    return gradient


def derived_launches(
    grid: Any, kernel: Any, args: Sequence[Any], *, by: Collection[int] | None = None, mode: str = "vjp"
) -> list[DerivedLaunch]:
    """The launches that make up the derivative of `ct.call(grid, kernel, args)`. Nothing runs.

    Each is a named tuple `(grid, kernel, args)`, and `kernel.inspect(args)` shows what it compiles to.

    Args:
        by: The positions of the arguments to differentiate by, with containers opened. By default, all arrays.
        mode: "vjp" or "jvp".
    """
    from cutile.autodiff import calls, launches

    if mode not in ("vjp", "jvp"):
        raise ValueError(f"mode must be 'vjp' or 'jvp', got {mode!r}")
    flat, recorder = Call.of(grid, kernel, args), launches.Recorder()
    call = calls.KernelCall(*flat)
    is_input = [hasattr(value, "shape") and not isinstance(value, Output) for value in flat.values]
    varied = [flag and (by is None or position in by) for position, flag in enumerate(is_input)]
    if mode == "jvp":
        pairs = zip(flat.values, varied, strict=True)
        calls.jvp(call, [recorder.allocate(Output.like(value)) if flag else None for value, flag in pairs], recorder)
    else:
        calls.vjp(call, [recorder.allocate(Output.like(flat.values[i])) for i in call.results], varied, recorder)
    return recorder.launches
