"""Puts results that were computed from detached tensors into autograd's graph, with rules for their derivatives.

The computation itself stays outside the `autograd.Function`. So every tracer and transform sees it as ordinary code,
and a tensor that it only closes over keeps its own history.
"""

import functools
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.autograd import forward_ad

from cutile_adapters.calls.torch import modes, operators, vectorized

Tensors = Sequence[Any]


class TensorType(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    def is_differentiable(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex

    def filled(self, derivative: Any) -> Any:
        """With zeros for None, unless this type has no derivative."""
        if not self.is_differentiable():
            return None
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device) if derivative is None else derivative


def type_of(tensor: torch.Tensor) -> TensorType:
    return TensorType(tensor.shape, tensor.dtype, tensor.device)


class Saved(NamedTuple):
    arrays: Tensors
    results: Tensors
    """Empty unless the rules need them."""
    result_types: Sequence[TensorType]


class Rules(Protocol):
    """The derivatives of a function from arrays to results. None is zero."""

    needs_arrays: bool
    needs_results: bool

    def push(self, saved: Saved, tangents: Tensors) -> Tensors: ...

    def pull(self, saved: Saved, cotangents: Tensors, needed: Sequence[bool]) -> Tensors: ...


class Refusal:
    """The rules of what cannot be differentiated. A traced backward fails only when it is run."""

    needs_arrays = needs_results = False

    def __init__(self, reason: str, arrays: Tensors) -> None:
        self._reason, self._types = reason, [type_of(array) for array in arrays]

    def push(self, saved: Saved, tangents: Tensors) -> Tensors:
        raise NotImplementedError(self._reason)

    def pull(self, saved: Saved, cotangents: Tensors, needed: Sequence[bool]) -> Tensors:
        given = [each for each in cotangents if each is not None]
        never_made = torch.ops.cutile.refuse_gradient(given[0].detach(), self._reason)
        pairs = zip(self._types, needed, strict=True)
        return [never_made.to(each.device, each.dtype).expand(each.shape) if flag else None for each, flag in pairs]


def attach(rules: Rules, results: Tensors, arrays: Tensors) -> Tensors:
    """Tensors with the memory of `results`, whose derivatives with respect to `arrays` follow `rules`."""
    if not results:
        return []
    if modes.may_be_replayed():
        return list(torch.ops.cutile.with_rules(results, arrays, _name_of(rules)))
    function: Any = _Transformable if modes.is_transforming() else _Eager
    attached: Tensors = function.apply(rules, len(results), *results, *arrays)
    return attached


def with_refusal(reason: str, tensor: torch.Tensor, arrays: Tensors) -> torch.Tensor:
    """`tensor`, as a function of `arrays` that cannot be differentiated."""
    attached: torch.Tensor = attach(Refusal(reason, arrays), [tensor.detach()], arrays)[0]
    return attached


def _remember(ctx: Any, rules: Rules, arrays: Tensors, results: Tensors) -> Tensors:
    ctx.rules, ctx.result_types = rules, list(map(type_of, results))
    ctx.saved_array_count = len(arrays) if rules.needs_arrays else 0
    saved = (*(arrays if rules.needs_arrays else ()), *(results if rules.needs_results else ()))
    ctx.save_for_backward(*saved)
    return saved


def _saved(ctx: Any, tensors: Tensors) -> Saved:
    return Saved(tensors[: ctx.saved_array_count], tensors[ctx.saved_array_count :], ctx.result_types)


def _gradients(ctx: Any, saved: Saved, cotangents: Tensors) -> tuple[list[Any], Tensors]:
    """Those of the results, which have a history only through what was closed over, and those of the arrays."""
    count = len(cotangents)
    has_history, needed = ctx.needs_input_grad[2 : 2 + count], ctx.needs_input_grad[2 + count :]
    given, through, is_given = [None] * count, [None] * count, False
    for i, cotangent in enumerate(cotangents):
        if cotangent is not None and saved.result_types[i].is_differentiable():
            given[i], through[i], is_given = cotangent, cotangent if has_history[i] else None, True
    return through, ctx.rules.pull(saved, given, needed) if is_given and True in needed else [None] * len(needed)


class Compilable(torch.autograd.Function):
    """Dynamo can trace it, since it has no forward mode. It takes the rules, a count, the results and the arrays."""

    @staticmethod
    def forward(ctx: Any, rules: Rules, count: int, *tensors: torch.Tensor) -> Any:
        results = tuple([each.clone() for each in tensors[:count]])  # it refuses an alias, and Inductor drops the copy
        _remember(ctx, rules, tensors[count:], results)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        through, own = _gradients(ctx, _saved(ctx, ctx.saved_tensors), cotangents)
        return None, None, *through, *own


class _BothModes(torch.autograd.Function):
    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        if vectorized.is_batched(cotangents):
            return vectorized.by_example(functools.partial(_BothModes.backward, ctx), cotangents)
        saved = _saved(ctx, list(map(modes.alive, ctx.saved_tensors)))
        through, own = _gradients(ctx, saved, list(map(_in_memory, cotangents)))
        return None, None, *[each if each is None else _only_once(each, saved) for each in through], *own

    @staticmethod
    def jvp(ctx: Any, _rules: None, _count: None, *tangents: Any) -> Any:
        if vectorized.is_batched(tangents):
            return vectorized.by_example(functools.partial(_BothModes.jvp, ctx, None, None), tangents)
        # PyTorch turns forward mode off here, so an outer `jvp` would take all that follows for a constant.
        with forward_ad._set_fwd_grad_enabled(True):
            count, saved = len(ctx.result_types), _saved(ctx, list(map(modes.primal, ctx.saved_tensors)))
            is_wanted = any(each is not None for each in tangents[count:])
            own = ctx.rules.push(saved, tangents[count:]) if is_wanted else [None] * count
            return tuple(map(_total_tangent, ctx.result_types, own, tangents[:count]))


def _in_memory(cotangent: Any) -> Any:
    """Autograd has zeros that take no memory, and sparse gradients."""
    if cotangent is None or cotangent._is_zerotensor():
        return None
    return modes.alive(cotangent) if cotangent.layout is torch.strided else cotangent.to_dense()


def _total_tangent(kind: TensorType, own: Any, through_history: Any) -> Any:
    if own is None or through_history is None:
        return kind.filled(through_history if own is None else own.to(kind.dtype))
    return own.to(kind.dtype) + through_history


def _only_once(gradient: Any, saved: Saved) -> Any:
    """The history through a closed-over tensor lacks the op's own arguments, so mixed derivatives would be lost."""
    if not torch.is_grad_enabled() or not modes.is_tracked(saved.arrays):
        return gradient
    reason = "An op with its own backward has no second derivative through a closed-over tensor; pass it as an argument"
    return with_refusal(reason, gradient, [gradient, *saved.arrays])


def _set_up(ctx: Any, rules: Rules, arrays: Tensors, results: Tensors) -> None:
    ctx.set_materialize_grads(False)
    saved = _remember(ctx, rules, arrays, results)
    if forward_ad._current_level >= 0:
        ctx.save_for_forward(*saved)


class _Eager(_BothModes):
    """Quicker than `_Transformable`, whose arguments PyTorch binds to a signature on every call."""

    @staticmethod
    def forward(ctx: Any, rules: Rules, count: int, *tensors: torch.Tensor) -> Any:
        results = tuple([each.detach() for each in tensors[:count]])
        _set_up(ctx, rules, tensors[count:], results)
        return results


class _Transformable(_BothModes):
    generate_vmap_rule = True

    @staticmethod
    def forward(rules: Rules, count: int, *tensors: torch.Tensor) -> Any:
        return tuple(each.detach() for each in tensors[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        _set_up(ctx, inputs[0], inputs[2 + inputs[1] :], output)


# A graph that is replayed has the operator `with_rules`, which names the rules. They are Python, so they stay in the
# process that traced it.

_PROCESS = uuid.uuid4().hex
_NOT_STORED = "This op's hand-written backward is not in the exported file; export an op without one to train it"
_HAS_HISTORY = "A traced op with its own backward has no gradient if it closes over a tensor, or was decomposed"

_rules_by_name: dict[str, Rules] = {}


def _name_of(rules: Rules) -> str:
    name = f"{_PROCESS}-{id(rules)}"
    _rules_by_name[name] = rules
    return name


class _Replayed(_BothModes):
    @staticmethod
    def forward(ctx: Any, rules: Rules, count: int, *tensors: torch.Tensor) -> Any:
        results = tuple(_below_autograd(tensors[:count], tensors[count:], _name_of(rules)))
        _set_up(ctx, rules, tensors[count:], results)
        return results


def _below_autograd(results: Tensors, arrays: Tensors, name: str) -> Tensors:
    with torch._C._AutoDispatchBelowAutograd():
        return list(torch.ops.cutile.with_rules(results, arrays, name))


def _with_rules(results: Tensors, arrays: Tensors, name: str) -> Tensors:
    if modes.is_transforming():
        raise NotImplementedError("torch.func cannot transform a traced op that has its own rule; use the op itself")
    if not modes.is_tracked([*results, *arrays]):
        return _below_autograd(results, arrays, name)
    rules = _rules_by_name.get(name) or Refusal(_NOT_STORED, arrays)
    if modes.is_tracked(results):  # the history of a closed-over tensor cannot be told from that of a dropped detach
        arrays = [*results, *arrays]
        rules = Refusal(_HAS_HISTORY, arrays)
    function: Any = _Replayed
    return list(function.apply(rules, len(results), *results, *arrays))


operators.library.define("with_rules(Tensor[] results, Tensor[] arrays, str rules) -> Tensor[]")
operators.library.impl("with_rules", _with_rules, "Autograd")
operators.library.impl(
    "with_rules", lambda results, *_: [each.clone() for each in results], "CompositeExplicitAutograd"
)
torch.library.register_vmap(
    "cutile::refuse_gradient",
    lambda info, in_dims, gradient, reason: (torch.ops.cutile.refuse_gradient(gradient, reason), None),
    lib=operators.library,
)
