"""What a function sees in place of an array while `ct.grad`, `ct.vjp` or `ct.jvp` runs it.

A tracer has no buffer, so nothing can read it behind the derivative's back. Derivatives nest: the value in a tracer
may be a tracer of an earlier trace, and each rule is written in operations that are traced in their turn.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from cutile.autodiff import calls
from cutile.autodiff.planning.forms import ArrayForm
from cutile.autodiff.tracing import array_kernels
from cutile.base.constraints import ScalarConstraint
from cutile.base.dtypes import float32, float64
from cutile.compiler.definition import KernelParameter
from cutile.language.annotations import ScalarAnnotation
from cutile.language.operands import recognize_dtype
from cutile.portable import containers, frameworks, wrappers
from cutile.portable.application import Application
from cutile.portable.call import Call, Output, updates
from cutile.portable.op import op
from cutile.runtime import adapters, leaves
from cutile.tune.autotuned import grids_of


class Number(float):
    """A Python float that is differentiated. Kernels take it as a scalar, and all else as an array with no axes."""

    shape, dtype = (), np.dtype(np.float64)


class Operation(Protocol):
    def is_opaque(self, trace: Trace) -> bool:
        """Whether it has a rule for this mode. If not, it is run on the tracers."""

    def run(self, values: Sequence[Any]) -> Sequence[Any]: ...

    def jvp(self, values: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]: ...

    def vjp(
        self, values: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], needed: Sequence[bool]
    ) -> Sequence[Any]: ...


@dataclass(eq=False)
class Variable:
    """A value, and its tangent in forward mode. None stands for zero."""

    value: Any
    tangent: Any = None


@dataclass
class Record:
    operation: Operation
    values: list[Any]
    inputs: Sequence[Variable | None]
    outputs: Sequence[Variable]


@dataclass(eq=False)
class Trace:
    is_forward: bool
    level: int = field(default_factory=itertools.count().__next__)
    tape: list[Record] = field(default_factory=list)
    is_open: bool = True

    def variable_of(self, value: Any) -> Variable | None:
        if not (isinstance(value, Tracer) and value.trace is self):
            return None
        if value.version != value.memory.version:
            raise RuntimeError(
                "This array was updated in place through another view, or by an op that did not return it. "
                "Use the result of that update"
            )
        return value.variable

    def replace(self, array: Any, copy: Any) -> None:
        """On the tape, for a constant that has been overwritten."""
        for record in self.tape:
            record.values = [copy if value is array else value for value in record.values]


@dataclass
class Memory:
    """What an array shares with its views. An update reaches only one of them, and the others are then stale."""

    version: int = 0


def bind(operation: Operation, values: Sequence[Any]) -> Sequence[Any]:
    """Runs an operation, and lets each trace among its values see that, the latest first."""
    trace = max((v.trace for v in values if isinstance(v, Tracer)), key=lambda trace: trace.level, default=None)
    if trace and not trace.is_open:
        raise RuntimeError("An array was kept from inside ct.grad, ct.vjp or ct.jvp; return it from the function")
    if trace is None or not operation.is_opaque(trace):
        return operation.run(values)
    inputs = [trace.variable_of(value) for value in values]
    plain = [variable.value if variable else value for variable, value in zip(inputs, values, strict=True)]
    taped = [] if trace.is_forward else _with_constants_copied(plain, inputs)
    outputs = [Variable(result) for result in bind(operation, plain)]
    if trace.is_forward:
        tangents = operation.jvp(plain, [each.value for each in outputs], [each and each.tangent for each in inputs])
        for output, tangent in zip(outputs, tangents, strict=True):
            output.tangent = tangent
    else:
        trace.tape.append(Record(operation, taped, inputs, outputs))
    return [Tracer(trace, each) if is_inexact(each.value) else each.value for each in outputs]


def _with_constants_copied(values: Sequence[Any], variables: Sequence[Variable | None]) -> list[Any]:
    """The function may reuse a buffer. Other layouts are kept as they are, since a copy would not have them."""
    plain = (value for value, variable in zip(values, variables, strict=True) if variable is None)
    arrays = {id(each): each for each in plain if is_array(each) and not isinstance(each, Tracer | Number)}
    copies = {key: array_kernels.copied(each) for key, each in arrays.items() if ArrayForm.of(each).is_row_major}
    return [copies.get(id(value), value) for value in values]


def is_array(value: Any) -> bool:
    return isinstance(value, Number) or frameworks.of_arrays([value]) is not None


def is_inexact(array: Any) -> bool:
    dtype = recognize_dtype(array.dtype)
    return dtype is not None and (dtype.is_float or dtype.is_complex)


def innermost(value: Any) -> Any:
    return innermost(value.variable.value) if isinstance(value, Tracer) else value


def filled_like(array: Any, number: float) -> Any:
    like = innermost(array)
    return Number(number) if isinstance(like, Number) else array_kernels.filled(like.shape, like.dtype, number, like)


def as_array(value: Any, like: Any) -> Any:
    """A number as an array with no axes, beside `like`."""
    if not isinstance(innermost(value), Number):
        return value
    return _linear(value, lambda number: array_kernels.filled((), np.float64, number, like), as_number)


def as_number(array: Any) -> Any:
    like = innermost(array)
    return _linear(array, lambda plain: Number(array_kernels.item(plain)), lambda number: as_array(number, like))


def _linear(value: Any, function: Callable[[Any], Any], transposed: Callable[[Any], Any]) -> Any:
    return bind(_Linear(function, transposed), [value])[0]


@dataclass
class _Linear:
    function: Callable[[Any], Any]
    transposed: Callable[[Any], Any]

    def is_opaque(self, trace: Trace) -> bool:
        return True

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        return [self.function(values[0])]

    def jvp(self, values: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        return tangents if tangents[0] is None else bind(self, tangents)

    def vjp(
        self, values: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], needed: Sequence[bool]
    ) -> Sequence[Any]:
        return [self.transposed(cotangents[0])]


@dataclass
class _KernelCall:
    """It changes none of its values: those that the kernel updates are copied first."""

    call: Call
    like: Any

    def is_opaque(self, trace: Trace) -> bool:
        return True

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        copies = {id(values[i]): array_kernels.copied(values[i]) for i in self.call.updated}
        return _launch_plain(self.call._replace(values=[copies.get(id(v), v) for v in values]), self.like)

    def jvp(self, values: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        return calls.jvp(self._of(values), tangents, self._launch)

    def vjp(
        self, values: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], needed: Sequence[bool]
    ) -> Sequence[Any]:
        return calls.vjp(self._of(values), cotangents, needed, self._launch)

    def _of(self, values: Sequence[Any]) -> calls.KernelCall:
        return calls.KernelCall(*self.call._replace(values=values), gpu=array_kernels.gpu_of(self.like))

    def _launch(self, grid: Any, kernel: Any, values: Sequence[Any], updated: frozenset[int]) -> Sequence[Any]:
        call = Call.flat(grid, kernel, values, updated)
        is_traced = any(isinstance(value, Tracer) for value in values)
        return _traced_call(call) if is_traced else _launch_plain(call, self.like)


def _launch_plain(call: Call, like: Any) -> Sequence[Any]:
    found = frameworks.of_arrays([like])
    assert found
    return found[0].call(call, like)


def _traced_call(call: Call) -> Sequence[Any]:
    found = frameworks.of_arrays(map(innermost, call.values))
    like = found[1] if found else np.empty(())
    if any(map(_is_traced_number, call.values)):
        call = _with_numbers_in_memory(call, like)
    return bind(_KernelCall(call._replace(values=()), like), call.values)


def _is_traced_number(value: Any) -> bool:
    return isinstance(value, Tracer) and isinstance(innermost(value), Number)


def _with_numbers_in_memory(call: Call, like: Any) -> Call:
    """Only arrays are differentiated, so the kernel must load those scalars."""
    kernel, skeleton = wrappers.flattened(call.kernel, call.skeleton)
    arguments = zip(wrappers.given_parameters(kernel), leaves.rebuild(skeleton, call.values), strict=False)
    scalars = tuple((each.name, _constraint(each)) for each, value in arguments if _is_traced_number(value))
    grid = wrappers.grid_function(
        kernel := wrappers.with_scalars_in_memory(kernel, scalars), grids_of(call.kernel, call.grid)
    )
    values = [as_array(value, like) if _is_traced_number(value) else value for value in call.values]
    return Call(grid, kernel, skeleton, values, call.updated)


def _constraint(parameter: KernelParameter) -> ScalarConstraint:
    if parameter.annotation is None:
        return ScalarConstraint(float32, is_double=True)
    if parameter.annotation != ScalarAnnotation(float64):
        raise TypeError(f"Argument '{parameter.name}' is being differentiated, so it must be a run-time float")
    return ScalarConstraint(float64)


class _Update(NamedTuple):
    position: int
    result: int | None
    """Its number among the results, if the op returns it."""
    copy: Any


@dataclass
class _OpCall:
    """Any argument may be updated, so each is copied: the op gets the copy of a traced one, and a constant itself."""

    application: Application
    are_traced: Sequence[bool]
    updates: list[_Update] = field(default_factory=list)

    def is_opaque(self, trace: Trace) -> bool:
        return (self.application.op.forward_rule if trace.is_forward else self.application.op.backward_rule) is not None

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        copies = {id(value): _copy_of(value) for value in values}
        given = [copies[id(value)] if flag else value for value, flag in zip(values, self.are_traced, strict=True)]
        token = updates.set(log := list[Any]())
        try:
            results = self.application.forward(given)
        finally:
            updates.reset(token)
        numbers, updated = {id(result): number for number, result in enumerate(results)}, set(map(id, log))
        for position, value in enumerate(given):
            original, copy = values[position], copies[id(values[position])]
            # Only `ct.call` logs its updates. Those of a launch, or of the array's own methods, show in the values.
            is_plain = not isinstance(original, Tracer | Number)
            if id(value) in updated or (is_plain and array_kernels.differ(original, copy)):
                self.updates.append(_Update(position, numbers.get(id(value)), copy))
        return results

    def jvp(self, values: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        shapes = [result.shape if is_inexact(result) else None for result in results]
        return self.application.jvp(values, results, _with_zeros(tangents, values), shapes)

    def vjp(
        self, values: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], needed: Sequence[bool]
    ) -> Sequence[Any]:
        gradients = self.application.backward(values, results, _with_zeros(cotangents, results), needed)
        return [None if each is None else matched(each, value) for each, value in zip(gradients, values, strict=True)]


def _copy_of(value: Any) -> Any:
    if isinstance(value, Tracer):
        return Tracer(value.trace, value.variable)
    return value if isinstance(value, Number) else array_kernels.copied(value)


def matched(derivative: Any, value: Any) -> Any:
    """The derivative, as a number or in the value's dtype."""
    if isinstance(innermost(value), Number):
        return Number(derivative) if isinstance(derivative, int | float) else _to_number(derivative)
    return derivative if derivative.dtype == value.dtype else array_kernels.converted(derivative, value.dtype)


def _to_number(value: Any) -> Any:
    return value if isinstance(innermost(value), Number) else as_number(value)


def _with_zeros(derivatives: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    pairs = zip(derivatives, values, strict=True)
    return [filled_like(value, 0) if each is None and is_inexact(value) else each for each, value in pairs]


class _Framework:
    """How `ct.call` and ops run on tracers."""

    @staticmethod
    def call(call: Call, like: Any) -> Sequence[Any]:
        for target in (call.values[i] for i in call.updated):
            if not isinstance(target, Tracer) and is_inexact(target):
                raise TypeError(
                    "A kernel cannot update an array in place with what is being differentiated, unless that array is "
                    "being differentiated too. Make it a differentiated argument, or use ct.Output with a fill"
                )
        results = list(_traced_call(call))
        for number, position in enumerate(call.result_positions):
            if isinstance(target := call.values[position], Tracer):
                results[number] = target.updated(results[number])
            elif not isinstance(target, Output):
                _keep_on_tapes(target, array_kernels.copied(target), call.values)
                array_kernels.assign(target, results[number])
                results[number] = target
        return results

    @staticmethod
    def apply(of: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not (of.forward_rule or of.backward_rule):
            return of.function(*args, **kwargs)
        given = [leaf for leaf in containers.leaves((*args, *kwargs.values())) if is_array(leaf)]
        types = (Tracer, np.ndarray, *(type(innermost(array)) for array in given))
        application, arrays = Application.of(of, args, kwargs, types)
        operation = _OpCall(application, [isinstance(array, Tracer) for array in arrays])
        results = list(bind(operation, arrays))
        for position, number, copy in operation.updates:
            if not isinstance(target := arrays[position], Tracer):
                _keep_on_tapes(target, copy, arrays)
            elif number is None:
                target.memory.version += 1
            else:
                results[number] = target.updated(results[number])
            if (outer := updates.get()) is not None:
                outer.append(target)
        return application.result(results)


def _keep_on_tapes(constant: Any, before: Any, beside: Sequence[Any]) -> None:
    for value in beside:
        while isinstance(value, Tracer):
            value.trace.replace(constant, before)
            value = value.variable.value


def combined(operator: str, first: Any, second: Any) -> Any:
    """Arithmetic on two arrays of one shape, or on an array and a number."""
    operands = [Number(x) if isinstance(x, int | float) else x for x in (first, second)]
    if not all(map(is_array, operands)):
        return NotImplemented
    if all(isinstance(innermost(x), Number) for x in operands):
        return as_number(combined(operator, *(as_array(x, np.empty(())) for x in operands)))
    return array_kernels.combined(operator, operands, [isinstance(innermost(x), Number) for x in operands])


def _operators(operator: str) -> tuple[Callable[[Tracer, Any], Any], Callable[[Tracer, Any], Any]]:
    return lambda self, other: combined(operator, self, other), lambda self, other: combined(operator, other, self)


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise TypeError(
        "An array that is being differentiated can only be passed to ct.call or to an op. It also has +, -, *, /, "
        "sum(), mean(), astype, reshape and transpose; write a kernel for anything else"
    )


class Tracer:
    """An array that is being differentiated. It can be passed to `ct.call` and to ops, and has a few methods."""

    __cutile_framework__ = _Framework
    __array_ufunc__ = None  # so that NumPy's and CuPy's operators leave the work to ours

    def __init__(self, trace: Trace, variable: Variable) -> None:
        self.trace, self.variable, self.memory, self.version = trace, variable, Memory(), 0

    def updated(self, result: Tracer) -> Tracer:
        """This array, which from now on is `result`."""
        self.memory.version += 1
        self.trace, self.variable, self.version = result.trace, result.variable, self.memory.version
        return self

    def _view(self, function: Callable[[Any], Any], inverse: Callable[[Any], Any]) -> Any:
        view = _linear(self, function, inverse)
        view.memory, view.version = self.memory, self.version
        return view

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(innermost(self).shape)

    @property
    def dtype(self) -> Any:
        return innermost(self).dtype

    @property
    def strides(self) -> Any:
        return getattr(innermost(self), "strides", None)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(innermost(self))

    def reshape(self, *shape: Any) -> Any:
        original = self.shape
        return self._view(lambda array: array.reshape(*shape), lambda array: array.reshape(original))

    def transpose(self, *axes: Any) -> Any:
        given = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
        order = tuple(axis % self.ndim for axis in given or reversed(range(self.ndim)))
        inverse = tuple(map(order.index, sorted(order)))
        return self._view(lambda array: array.transpose(order), lambda array: array.transpose(inverse))

    T = property(transpose)

    def astype(self, dtype: Any) -> Any:
        return array_kernels.converted(self, dtype)

    def sum(self) -> Any:
        return array_kernels.summed(self)

    def mean(self) -> Any:
        return self.sum() / self.size

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")

    def __neg__(self) -> Any:
        return self * -1

    __array__ = __array_function__ = __bool__ = __float__ = __getitem__ = __setitem__ = __matmul__ = _refuse

    def __repr__(self) -> str:
        return f"<differentiated {innermost(self)!r}>"


adapters.provide(Tracer, adapters.Adapter(describe=_refuse))
