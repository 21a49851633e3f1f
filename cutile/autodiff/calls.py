"""The derivatives of one kernel call, as further kernel calls. Every framework's differentiation is built on these."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from cutile.autodiff import tuning
from cutile.autodiff.planning.binding import Binding, bind
from cutile.autodiff.planning.forms import ArrayForm, Form, KernelCall, ScalarForm, is_array
from cutile.autodiff.planning.plans import Launcher
from cutile.base.errors import NotDifferentiableError
from cutile.portable import symbolic
from cutile.tune.autotuned import Autotuned, candidates_of
from cutile.tune.candidates import Trial, each_that_compiles

__all__ = ["KernelCall", "Launcher", "jvp", "vjp"]

_winners: weakref.WeakKeyDictionary[Autotuned, dict[Hashable, int]] = weakref.WeakKeyDictionary()


def jvp(call: KernelCall, tangents: Sequence[Any], launch: Launcher) -> list[Any]:
    """The tangent of each result, from that of each value. None stands for zero."""
    return _fastest(call, tangents, None).apply(call.values, tangents, None, launch)


def vjp(call: KernelCall, cotangents: Sequence[Any], wanted: Sequence[bool], launch: Launcher) -> list[Any]:
    """The gradient of each value that is wanted, from the cotangent of each result. None stands for zero."""
    return _fastest(call, cotangents, tuple(wanted)).apply(call.values, cotangents, wanted, launch)


def _bound(call: KernelCall, configuration: int) -> Binding:
    return bind(Form.of(call, candidates_of(call.kernel)[configuration]), configuration)


def _fastest(call: KernelCall, derivatives: Sequence[Any], wanted: tuple[bool, ...] | None) -> Binding:
    """The call in the configuration in which this derivative is fastest."""
    if not isinstance(call.kernel, Autotuned):
        return _bound(call, 0)
    if (form := Form.of(call, call.kernel.candidates[0])).is_symbolic:
        return _bound(call, _for_symbolic_sizes(call, form))
    arrays = tuple(each for each in form.values if not isinstance(each, ScalarForm))
    scalars = call.kernel.space.scalar_classes([each.value for each in form.values if isinstance(each, ScalarForm)])
    key = call.kernel.base.revision(), call.gpu, arrays, scalars, wanted, tuple(each is None for each in derivatives)
    winners = _winners.setdefault(call.kernel, {})
    if key not in winners:

        def derivation(configuration: int, made_up: Callable[[Any], Any], launch: Launcher) -> None:
            values, given = (
                [made_up(ArrayForm.of(x)) if is_array(x) else x for x in xs] for xs in (call.values, derivatives)
            )
            _bound(replace(call, values=values), configuration).apply(values, given, wanted, launch)

        usable = _usable(call, form)
        derivations = [functools.partial(derivation, configuration) for configuration in usable]
        winners[key] = usable[tuning.fastest(call.kernel.__name__, derivations, call.gpu) if usable[1:] else 0]
    return _bound(call, winners[key])


def _for_symbolic_sizes(call: KernelCall, form: Form) -> int:
    """A check holds only at the sizes that it saw, so those are fixed, or else the derivative is refused."""
    if len(compiling := _compiling(call)) == 1:
        return compiling[0]
    if not all(map(symbolic.fix, form.symbols)):
        raise NotDifferentiableError(
            f"Cannot differentiate autotuned kernel '{call.kernel.__name__}' where sizes are symbolic, since no "
            "configuration can be checked at them. Use the kernel without ct.autotune, or give its op a backward"
        )
    return _usable(call, form)[0]


def _usable(call: KernelCall, form: Form) -> list[int]:
    """The configurations that pass the tuner's check; or only one, if made-up arrays cannot stand in for the call's.

    The derivative of one that computes something else would be wrong too.
    """
    compiling, args = _compiling(call), form.stand_ins()
    if len(compiling) == 1:
        return compiling
    can_be_timed = all(_bound(call, configuration).can_be_timed for configuration in compiling)
    row_major = tuple(x._replace(strides_bytes=None) if isinstance(x, ArrayForm) else x for x in form.values)
    grids = [tuple(map(symbolic.example, Form.of(call, each).grid)) for each in call.kernel.candidates]
    trial = Trial(call.kernel.space, grids, form._replace(values=row_major).stand_ins())
    trusted = call.kernel.trusted_positions(call.gpu, args, trial, may_run=can_be_timed)
    usable = [configuration for configuration in compiling if configuration in trusted]
    usable = usable or [call.kernel.position_of_winner(call.gpu, args, trial)]  # as for a traced forward kernel
    return usable if can_be_timed else usable[:1]


def _compiling(call: KernelCall) -> list[int]:
    return list(dict(each_that_compiles(functools.partial(_bound, call), range(len(candidates_of(call.kernel))))))
