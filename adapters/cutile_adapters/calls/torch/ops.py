"""An op: its sharding, its autocast, and its hand-written rules."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cutile.portable import containers
from cutile.portable.application import Application
from cutile.portable.op import op
from cutile_adapters.calls.torch import aliases, modes, sharding, writes
from cutile_adapters.calls.torch.attaching import Refusal, Rules, Tensors, attach
from cutile_adapters.calls.torch.rules import OpRules, autocast_dtype, inside_op
from cutile_adapters.torch import base_of

NOT_RETURNED = "An op with its own backward overwrote this tensor and did not return it, so it has no gradient"
_WAS_CAST = "An op updates an argument that autocast has copied; give it that dtype, or leave out the op's `autocast`"


def apply(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tensors = [each for each in containers.leaves((*args, *kwargs.values())) if isinstance(each, torch.Tensor)]
    with inside_op(op.__name__):
        if op.autocast or modes.is_tracked(tensors) or modes.may_be_replayed() or sharding.has_shards(tensors):
            return apply_by(_with_rules, op, args, kwargs)
        result = op.function(*args, **kwargs)
    if isinstance(result, torch.Tensor) or not (op.backward_rule or op.forward_rule):
        return result
    tree, results = containers.flatten(result, torch.Tensor)
    separate = aliases.separated(results)
    return result if all(map(operator.is_, results, separate)) else containers.rebuild(tree, separate)


def apply_by(
    with_rules: Callable[[Application, Tensors], Tensors], op: op, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """`torch.compile` reads this too, with its own way to attach the rules."""
    if op.axes is None and not op.autocast and op.backward_rule is None and op.forward_rule is None:
        return op.function(*args, **kwargs)
    application, tensors = Application.of(op, args, kwargs, torch.Tensor)
    if not tensors:
        return op.function(*args, **kwargs)
    run = functools.partial(with_rules, application) if application.has_rules else application.evaluate
    if op.autocast:
        run = functools.partial(_with_autocast, op.autocast, run)
    if not sharding.has_shards(tensors):
        return application.result(run(tensors))
    axes = None if op.axes is None else op.axes.resolve(op.__name__, [each.shape for each in tensors])
    return application.result(sharding.on_shards(op.__name__, run, axes, tensors))


def _with_autocast(policy: bool | str, function: Callable[[Tensors], Tensors], tensors: Tensors) -> Tensors:
    """As for PyTorch's own operators, float64 is left alone."""
    device = tensors[0].device
    if (dtype := autocast_dtype(device)) is None:
        return function(tensors)
    dtype = getattr(torch, policy) if isinstance(policy, str) else dtype
    narrow = torch.float32, torch.float16, torch.bfloat16
    with torch.autocast(device.type, enabled=False):
        cast = [each.to(dtype) if each.dtype in narrow else each for each in tensors]
        copies = [each for each, given in zip(cast, tensors, strict=True) if each.dtype != given.dtype]
        return writes.without_writing(function, cast, copies, _WAS_CAST) if copies else function(cast)


def _with_rules(application: Application, tensors: Tensors) -> Tensors:
    if not (modes.is_tracked(tensors) or modes.may_be_replayed()):
        return aliases.separated(application.evaluate(tensors))
    watch = writes.Watch(tensors)
    with watch:
        computed = aliases.separated(application.forward(watch.twins))
    rules: Rules = OpRules(application, tensors[0].device)
    if overwritten := watch.unsaved():
        reason = f"Op '{application.op.__name__}' overwrote an argument of its backward; do that by ct.InputOutput"
        rules = Refusal(reason, tensors)

    twins, bases = set(map(id, watch.bases)), list(map(base_of, modes.unbatched(computed)))
    if not (watch.written or overwritten) and twins.isdisjoint(map(id, bases)):
        return attach(rules, computed, watch.olds)
    updated = {id(watch.twins[index]): tensors[index] for index in (*watch.written, *overwritten)}
    # A result that is a view of an argument could be changed later, behind the back of the argument's history.
    computed = [
        each.clone() if id(base) in twins and id(each) not in updated else each
        for each, base in zip(computed, bases, strict=True)
    ]
    attached = attach(rules, computed, watch.olds)
    for key in updated.keys() - map(id, computed):
        writes.forget_history(updated[key], NOT_RETURNED)
    pairs = zip(map(id, computed), attached, strict=True)
    return [writes.with_history(updated[key], result) if key in updated else result for key, result in pairs]
