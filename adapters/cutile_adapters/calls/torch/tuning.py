"""The backward of an autotuned kernel, as one operator of a compiled graph.

The forward's configuration is chosen when the graph runs, for the real sizes and values. So the backward's must be too.
"""

from collections.abc import Sequence
from typing import Any

import torch

from cutile.autodiff import calls
from cutile.base.errors import NotDifferentiableError
from cutile.portable import wrappers
from cutile.portable.call import Call
from cutile.tune.autotuned import Autotuned
from cutile_adapters.calls.torch import modes, operators, plans, running
from cutile_adapters.calls.torch.plans import Operands


def must_wait(call: calls.KernelCall, cotangents: Sequence[Any]) -> bool:
    """Not if the gradients may be transformed, differentiated or exported, which the operator cannot be."""
    if not (isinstance(call.kernel, Autotuned) and modes.is_tracing()) or call.overlaps:
        return False
    tensors = [each for each in (*call.values, *cotangents) if isinstance(each, torch.Tensor)]
    return modes.is_compiling() and not modes.is_tracked(tensors)


def vjp(call: calls.KernelCall, cotangents: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    """As `calls.vjp`."""
    analysed, _ = plans.analysed(Call(call.grid, call.kernel, call.skeleton, call.values, call.updated))
    operands, revision = plans.pack(analysed, ()), wrappers.revision_of(call.kernel)
    found = iter(operators.operator_for("vjp", operands)(*operands, list(cotangents), list(wanted), revision))
    return [next(found) if is_wanted else None for is_wanted in wanted]


def _vjp(*arguments: Any) -> list[torch.Tensor]:
    *others, cotangents, wanted, revision = arguments
    operands = Operands(*others)
    call, device = plans.unpack(operands)[0], operators.device_of(operands.read)
    wrappers.require_revision(call.kernel, revision)

    def launch(grid: Any, kernel: Any, values: Sequence[Any], updated: Any) -> Sequence[torch.Tensor]:
        return running.directly(Call.flat(grid, kernel, values, updated), device)

    try:
        found = calls.vjp(calls.KernelCall(*call, gpu=device.index), cotangents, wanted, launch)
    except NotDifferentiableError as error:
        raise NotImplementedError(str(error)) from None
    triples = zip(call.values, found, wanted, strict=True)
    return [_own(value, gradient, cotangents) for value, gradient, is_wanted in triples if is_wanted]


def _own(value: torch.Tensor, gradient: Any, cotangents: Sequence[Any]) -> torch.Tensor:
    """An operator's result is a tensor, and none of its operands."""
    if gradient is None:
        return value.new_zeros(value.shape)
    own: torch.Tensor = gradient.clone() if any(gradient is each for each in cotangents) else gradient
    return own


def _fake_vjp(*arguments: Any) -> list[torch.Tensor]:
    *others, _, wanted, _ = arguments
    values = plans.without_reals(Operands(*others)).values
    return [value.new_empty(value.shape) for value, is_wanted in zip(values, wanted, strict=True) if is_wanted]


for _suffix, _tags in operators.VARIANTS.items():
    _schema = f"Tensor[] written, {operators.OTHER_OPERANDS}, Tensor?[] cotangents, bool[] wanted, int revision"
    operators.library.define(f"vjp{_suffix}({_schema}) -> Tensor[]", tags=_tags)
    operators.library.impl(f"vjp{_suffix}", _vjp, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cutile::vjp{_suffix}", _fake_vjp, lib=operators.library)
