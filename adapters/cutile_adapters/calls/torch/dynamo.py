"""What `torch.compile` reads in place of `ct.launch`, `ct.call` and a `ct.op`.

Its first stage, Dynamo, reads bytecode, and cannot read ours. So a launch or a call becomes one opaque node. The second
stage runs that node on fake tensors, and sees only allocations and our operators. Dynamo does read an op's function
and its backward, so that it guards on all that they read.
"""

import contextlib
import enum
import gc
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.autograd import forward_ad

from cutile.base import guards
from cutile.base.dtypes import BY_NAME, DType
from cutile.frontend import reachable
from cutile.portable import containers, frameworks, wrappers
from cutile.portable.application import Application
from cutile.portable.call import Call, require_kernel
from cutile.portable.op import op
from cutile.runtime import decorated, leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.runtime.kernel import with_hints
from cutile.runtime.native import warm
from cutile.runtime.revisions import Revisions
from cutile.tune.autotuned import Autotuned, grids_of
from cutile_adapters.calls.torch import aliases, autograd, modes, operators, ops, writes
from cutile_adapters.calls.torch.attaching import Compilable, Tensors
from cutile_adapters.calls.torch.names import Names
from cutile_adapters.calls.torch.rules import OpRules, inside_op


class _Weak(weakref.ref[torch.nn.Module]):
    """Stands for a module among the statics, which would otherwise keep its weights for good."""


_statics = Names()

_IN_GRAPH = torch.Tensor, int, float, torch.SymInt, torch.SymFloat, torch.SymBool
_CONSTANT = type(None), complex, str, enum.Enum, type, torch.dtype, torch.device

_Function = TypeVar("_Function", bound=Callable[..., Any])

_run_while_tracing: Callable[[_Function], _Function] = torch.compiler.assume_constant_result
_opaque: Callable[[_Function], _Function] = torch.compiler.allow_in_graph
_never_compiled: Callable[[_Function], _Function] = torch.compiler.disable


# Opaque nodes


def _as_one_node(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo traces this, and guards on all that it reads."""
    values, skeleton = leaves.flatten((args, kwargs), whole=(*_IN_GRAPH, *_CONSTANT, np.ndarray))
    inputs = [_as_input(value) for value in values]
    return _node(_name_of(function), _name_of_constant(skeleton), _dual_level(), *inputs)


def _as_input(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0:  # Dynamo makes a NumPy scalar an array
        return torch.as_tensor(value).item()
    if isinstance(value, np.ndarray):  # without `fullgraph`, the call then runs eagerly
        raise TypeError("A NumPy array must be a tensor to be traced")
    return value if isinstance(value, _IN_GRAPH) else _name_of(value)


def _name_of(static: Any) -> Any:
    """Before PyTorch 2.13, a function that Dynamo really calls can take no instance of our classes."""
    if isinstance(static, DType):
        return _name_of_dtype(static.name)
    if isinstance(static, _CONSTANT):
        return _name_of_constant(static)
    identity = id(static)  # which makes Dynamo guard on it
    if isinstance(static, (Kernel, Autotuned)):  # and on the globals that the kernel reads
        return _name_of_decorated(identity, (static.base if isinstance(static, Autotuned) else static).revision_text)
    if isinstance(static, torch.nn.Module):
        return _name_of_module(identity)
    return _name_of_decorated(identity, "") if isinstance(static, op) else _name_of_constant(static)


@_run_while_tracing
def _name_of_constant(static: Any) -> str:
    return _statics.of("static", static)


@_run_while_tracing
def _name_of_module(identity: int) -> str:
    """Before PyTorch 2.13, Dynamo cannot pass the module itself. A graph is dropped when its module dies."""
    module = next(each for each in gc.get_objects() if id(each) == identity)
    return _statics.of("module", _Weak(module))


@_run_while_tracing
def _name_of_dtype(name: str) -> str:
    return _statics.of(name, BY_NAME[name])


@_run_while_tracing
def _name_of_decorated(identity: int, revision: str) -> str:
    found = decorated.BY_ID[identity]
    return _statics.of(found.__name__ + revision, found, owner=found)


@_run_while_tracing
def _dual_level() -> int:
    return forward_ad._current_level


@_opaque
def _node(function: str, skeleton: str, dual_level: int, *inputs: Any) -> Any:
    return _run_node(function, skeleton, dual_level, inputs)


@_never_compiled  # after a graph break, Dynamo would try to compile all that this calls
def _run_node(function: str, skeleton: str, dual_level: int, inputs: Sequence[Any]) -> Any:
    """A graph enters forward mode in C++ alone, and Python's record of that is all that we can ask."""
    values = [_statics[each] if isinstance(each, str) else each for each in inputs]
    args, kwargs = leaves.rebuild(_statics[skeleton], [x() if type(x) is _Weak else x for x in values])
    outer_level = forward_ad._current_level
    if dual_level <= outer_level:
        return _statics[function](*args, **kwargs)
    forward_ad._current_level = dual_level
    try:
        return _statics[function](*args, **kwargs)
    finally:
        forward_ad._current_level = outer_level


# Calls and launches


def _call(grid: Any, kernel: Any, args: Sequence[Any]) -> Any:
    require_kernel(kernel, args)
    return _as_one_node(_run_call, (grids_of(kernel, grid), kernel, args), {})


def _run_call(grids: Sequence[Any], kernel: Any, args: Sequence[Any]) -> Any:
    call = Call.of(wrappers.grid_function(kernel, grids), kernel, args)
    tensors = [value for value in call.values if isinstance(value, torch.Tensor)]
    if not tensors:
        raise TypeError(f"Kernel '{kernel.__name__}' must be given a tensor to be traced")
    results = autograd.call(call, tensors[0])
    return results[0] if len(results) == 1 else tuple(results)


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
    arguments = grids_of(kernel, grid), kernel, kernel_args, programmatic_dependent_launch, _change_depth(0) > 0
    _as_one_node(_run_launch, arguments, {})


def _run_launch(grids: Sequence[Any], kernel: Any, args: Sequence[Any], is_dependent: bool, is_in_op: bool) -> None:
    tensors = [value for value in leaves.flatten(args)[0] if isinstance(value, torch.Tensor)]
    stream = operators.current_stream(operators.device_of(tensors)) if tensors and not modes.is_tracing() else None
    with inside_op(kernel.__name__) if is_in_op else contextlib.nullcontext():
        warm.launch(
            stream, wrappers.grid_function(kernel, grids), kernel, args, programmatic_dependent_launch=is_dependent
        )


@torch.compiler.substitute_in_graph(with_hints)
def _replace_hints(original: Kernel, hints: dict[str, Any]) -> Any:
    return getattr(original, _name_with_hints(id(original), tuple(hints.items())))


@_run_while_tracing
def _name_with_hints(identity: int, hints: tuple[tuple[str, Any], ...]) -> str:
    """Dynamo takes only a plain constant from such a function, so the kernel is left on the original."""
    original, name = decorated.BY_ID[identity], _statics.of("_hinted", hints).replace("-", "_")
    if not hasattr(original, name):
        setattr(original, name, with_hints(original, dict(hints)))
    return name


# Ops


def _apply(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo cannot resume inside a `try`. After a graph break it runs this, and so all of the op, eagerly."""
    if not torch.compiler.is_dynamo_compiling():
        return _apply_eagerly(op, args, kwargs)
    has_backward = op.backward_rule is not None
    if _is_exporting_or_transforming() if has_backward else op.forward_rule is not None:
        # Dynamo's own form of a backward would be lost, or cannot be made.
        revision = getattr(op, _name_of_reads(id(op))).revision_text
        return _as_one_node(_run_unread, (op, revision, args, kwargs), {})
    _change_depth(1)
    try:
        result = ops.apply_by(_with_rules, op, args, kwargs)
    finally:
        _change_depth(-1)
    tree, results = containers.flatten(result, torch.Tensor)
    return containers.rebuild(tree, [_refreshed(each) for each in results])


class _Reads(warm.Dispatcher):
    """All that an op can read, for one that Dynamo does not. A graph guards on its revision, as on a kernel's."""

    def __init__(self) -> None:
        self.revisions = Revisions()
        super().__init__((), self.revisions)


@_run_while_tracing
def _name_of_reads(identity: int) -> str:
    vars(decorated.BY_ID[identity]).setdefault("_reads", _Reads())
    return "_reads"


def _run_unread(op: op, revision: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not modes.is_tracing():
        return op(*args, **kwargs)
    others = tuple(each for each in containers.leaves((args, kwargs)) if not isinstance(each, _IN_GRAPH))
    with getattr(op, _name_of_reads(id(op))).revisions.recording(int(revision)):
        rules = [guards.read_attribute(op, name) for name in ("backward_rule", "forward_rule")]
        with reachable.guarding(compile("roots", "<op>", "eval"), {"roots": (op.function, *rules, others)}):
            return op(*args, **kwargs)


@_never_compiled
def _apply_eagerly(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return op(*args, **kwargs)


@_run_while_tracing
def _is_exporting_or_transforming() -> bool:
    return torch.compiler.is_exporting() or modes.is_transforming() or forward_ad._current_level >= 0


_tracing = threading.local()


@_run_while_tracing
def _change_depth(change: int) -> int:
    """How many ops Dynamo is inside. It forbids side effects in places, and abandons a trace without unwinding."""
    attempt = torch._guards.TracingContext.try_get()
    if getattr(_tracing, "attempt", lambda: None)() is not attempt or attempt is None:
        _tracing.attempt, _tracing.depth = weakref.ref(attempt) if attempt else lambda: None, 0
    _tracing.depth += change
    return int(_tracing.depth)


@_opaque
def _refreshed(tensor: torch.Tensor) -> torch.Tensor:
    """Dynamo reads `requires_grad` anew from a node's result. A launch may have changed it."""
    return tensor


def _with_rules(application: Application, tensors: Tensors) -> Tensors:
    """Dynamo cannot tell what is written, so every argument is copied. Inductor drops the copies that are needless."""
    tensors = [_refreshed(each) for each in tensors]
    if not modes.needs_gradient(tensors):
        return _separated(application.evaluate(tensors))
    olds, twins = [each.clone() for each in tensors], [each.detach() for each in tensors]
    marks = [writes.version_mark(each) for each in twins]
    computed = [_refreshed(each) for each in _separated(application.forward(twins))]
    rules = OpRules(application, tensors[0].device)
    attached: Tensors = Compilable.apply(rules, len(computed), *computed, *olds)  # type: ignore[no-untyped-call]
    for tensor, twin, mark in zip(tensors, twins, marks, strict=True):
        _rewrite_history(tensor, twin, mark, computed, list(attached))
    return attached


def _separated(results: Tensors) -> Tensors:
    return aliases.separated(results) if len(results) > 1 else results


@_opaque
def _rewrite_history(
    tensor: torch.Tensor, twin: torch.Tensor, mark: torch.Tensor, computed: Tensors, attached: Tensors
) -> None:
    if not writes.is_written_since(twin, mark):
        return
    if returned := [result for each, result in zip(computed, attached, strict=True) if each is twin]:
        writes.with_history(tensor, returned[0])
    else:
        writes.forget_history(tensor, ops.NOT_RETURNED)


_opaque(aliases.separated)
_opaque(writes.version_mark)
_opaque(writes.require_unwritten)

frameworks.dynamo.is_tracing = torch.compiler.is_dynamo_compiling
frameworks.dynamo.call, frameworks.dynamo.apply = _call, _apply
