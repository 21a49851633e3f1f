"""What `torch.compile` traces in place of `ct.launch`, `ct.call` and a `ct.op`.

Its first stage, Dynamo, reads bytecode, and cannot read ours. So each of the three becomes one opaque node. The
second stage runs that node on fake tensors, and sees only allocations and the operator of `torch_operator.py`.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cutile.base.dtypes import BY_NAME, DType
from cutile.language import arithmetic
from cutile.portable import call as portable
from cutile.portable.call import require_kernel
from cutile.portable.op import op
from cutile.runtime import decorated, leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.runtime.native import warm
from cutile.tune.autotuned import Autotuned, grids_of
from cutile_adapters.calls import torch_operator

_statics = torch_operator.Names()

_IN_GRAPH = torch.Tensor, int, float, torch.SymInt, torch.SymFloat, torch.SymBool
_CONSTANT = type(None), str, enum.Enum, type, torch.dtype, torch.device


def as_one_node(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo traces this, and guards on all that it reads."""
    values, skeleton = leaves.flatten((args, kwargs), whole=(*_IN_GRAPH, *_CONSTANT))
    inputs = [value if isinstance(value, _IN_GRAPH) else _name_of(value) for value in values]
    return _node(_name_of(function), _name_of_constant(skeleton), *inputs)


def _name_of(static: Any) -> Any:
    """Before PyTorch 2.13, a function that Dynamo really calls can take no instance of our classes."""
    if isinstance(static, DType):
        return _name_of_dtype(static.name)
    if isinstance(static, _CONSTANT):
        return _name_of_constant(static)
    identity = id(static)  # which makes Dynamo guard on it
    return _name_of_decorated(identity) if isinstance(static, (Kernel, Autotuned, op)) else _name_of_constant(static)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of_constant(static: Any) -> str:
    return _statics.of("static", static)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of_dtype(name: str) -> str:
    return _statics.of(name, BY_NAME[name])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of_decorated(identity: int) -> str:
    return _statics.of(decorated.BY_ID[identity].__name__, decorated.BY_ID[identity])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _node(function: str, skeleton: str, *inputs: Any) -> Any:
    values = [_statics[each] if isinstance(each, str) else each for each in inputs]
    args, kwargs = leaves.rebuild(_statics[skeleton], values)
    return _statics[function](*args, **kwargs)


def call(grid: Any, kernel: Any, args: Sequence[Any]) -> Any:
    require_kernel(kernel, args)
    return as_one_node(_call, (grids_of(kernel, grid), kernel, args), {})


def _call(grids: Sequence[Any], kernel: Any, args: Sequence[Any]) -> Any:
    return portable.call(_as_grid(kernel, grids), kernel, args)


def _as_grid(kernel: Any, grids: Sequence[Any]) -> Any:
    if not isinstance(kernel, Autotuned):
        return grids[0]
    by_identity = {id(candidate.config): grid for candidate, grid in zip(kernel._candidates, grids, strict=True)}
    return lambda config: by_identity[id(config)]


@torch.compiler.substitute_in_graph(warm.launch)
def _launch(
    stream: object,
    grid: Any,
    kernel: Any,
    kernel_args: Sequence[Any],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None:
    """A graph runs on the stream that is current when it is called, whatever `stream` was when it was traced."""
    require_kernel(kernel, kernel_args)
    arguments = grids_of(kernel, grid), kernel, kernel_args, programmatic_dependent_launch
    as_one_node(torch_operator.launch_by_operator, arguments, {})


@torch.compiler.substitute_in_graph(arithmetic.cdiv)
def _cdiv(x: Any, y: Any, /) -> Any:
    return -(-x // y)


@torch.compiler.substitute_in_graph(arithmetic.next_power_of_2)
def _next_power_of_2(x: Any, /) -> int:
    power = 1
    while power < x:
        power *= 2
    return power
