"""What a function sees in place of an array while `ct.grad`, `ct.vjp` or `ct.jvp` runs it.

A tracer has no buffer, so nothing can read it behind the derivative's back. Derivatives nest: the value in a tracer
may be a tracer of an earlier trace, and each rule is written in operations that are traced in their turn.
`framework` has the operations for kernel calls and ops.
"""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

import numpy as np

from cutile.autodiff.planning.forms import ArrayForm
from cutile.autodiff.tracing import array_kernels
from cutile.base.dtypes import recognize_dtype
from cutile.portable import frameworks
from cutile.runtime import adapters


class Number(float):
    """A Python float that is differentiated. Kernels take it as a scalar, and all else as an array with no axes."""

    shape, dtype = (), np.dtype(np.float64)


class Operation(Protocol):
    @property
    def needs_results(self) -> bool:
        """Whether its rules read the results' contents."""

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
    results: list[Any]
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
    taped = [] if trace.is_forward else _for_tape(plain, [variable is None for variable in inputs])
    results = list(bind(operation, plain))
    outputs = list(map(Variable, results))
    if trace.is_forward:
        tangents = operation.jvp(plain, results, [each and each.tangent for each in inputs])
        for output, tangent in zip(outputs, tangents, strict=True):
            output.tangent = tangent
    else:
        if operation.needs_results:
            results = _for_tape(results, [not is_inexact(result) for result in results])
        trace.tape.append(Record(operation, taped, results, inputs, outputs))
    return [Tracer(trace, each) if is_inexact(each.value) else each.value for each in outputs]


def _for_tape(values: Sequence[Any], are_constants: Sequence[bool]) -> list[Any]:
    """Copies what the function may yet update: constants, and the tracers of earlier traces.

    A constant that is not row-major is kept as it is, since a copy would not have its layout.
    """
    exposed = {
        id(value): value
        for value, is_constant in zip(values, are_constants, strict=True)
        if isinstance(value, Tracer) or (is_constant and _is_row_major_array(value))
    }
    copies = {key: copy_of(value) for key, value in exposed.items()}
    return [copies.get(id(value), value) for value in values]


def _is_row_major_array(value: Any) -> bool:
    return is_array(value) and not isinstance(value, Number) and ArrayForm.of(value).is_row_major


def copy_of(value: Any) -> Any:
    """One that shares no updates with the original. A tracer's costs nothing, as an update gives it a new variable."""
    if isinstance(value, Tracer):
        return Tracer(value.trace, value.variable)
    return value if isinstance(value, Number) else array_kernels.copied(value)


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


def matched(derivative: Any, value: Any) -> Any:
    """The derivative, as a number or in the value's dtype."""
    if isinstance(innermost(value), Number):
        return Number(derivative) if isinstance(derivative, int | float) else _to_number(derivative)
    return derivative if derivative.dtype == value.dtype else array_kernels.converted(derivative, value.dtype)


def _to_number(value: Any) -> Any:
    return value if isinstance(innermost(value), Number) else as_number(value)


def _linear(value: Any, function: Callable[[Any], Any], transposed: Callable[[Any], Any]) -> Any:
    return bind(_Linear(function, transposed), [value])[0]


@dataclass
class _Linear:
    function: Callable[[Any], Any]
    transposed: Callable[[Any], Any]
    needs_results = False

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


def combined(operator: str, first: Any, second: Any) -> Any:
    """Arithmetic on two arrays of one shape, or on an array and a number."""
    operands = [Number(x) if isinstance(x, numbers.Real) else x for x in (first, second)]
    if not all(map(is_array, operands)):
        return NotImplemented
    if all(isinstance(innermost(x), Number) for x in operands):
        return as_number(combined(operator, *(as_array(x, np.empty(())) for x in operands)))
    return array_kernels.combined(operator, operands, [isinstance(innermost(x), Number) for x in operands])


def _operators(operator: str) -> tuple[Callable[[Tracer, Any], Any], ...]:
    """The plain method, the reflected one and the augmented one."""

    def augmented(self: Tracer, other: Any) -> Any:
        result = combined(operator, self, other)
        if result is NotImplemented or not self.ndim:  # with no axes it stands for a scalar, which is immutable
            return result
        array_kernels.assign(self, result)
        return self

    return (
        lambda self, other: combined(operator, self, other),
        lambda self, other: combined(operator, other, self),
        augmented,
    )


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise TypeError(
        "An array that is being differentiated can only be passed to ct.call or to an op. It also has +, -, *, /, "
        "sum(), mean(), astype, reshape and transpose; write a kernel for anything else"
    )


class Tracer:
    """An array that is being differentiated. It can be passed to `ct.call` and to ops, and has a few methods."""

    __cutile_framework__ = "cutile.autodiff.tracing.framework"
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

    __add__, __radd__, __iadd__ = _operators("+")
    __sub__, __rsub__, __isub__ = _operators("-")
    __mul__, __rmul__, __imul__ = _operators("*")
    __truediv__, __rtruediv__, __itruediv__ = _operators("/")

    def __neg__(self) -> Any:
        return self * -1

    def __eq__(self, other: object) -> Any:
        """By default it would equal no number, and a branch on that would silently go the wrong way."""
        return _refuse() if isinstance(other, numbers.Number) or is_array(other) else NotImplemented

    __hash__ = object.__hash__
    __array__ = __array_function__ = __bool__ = __float__ = __getitem__ = __setitem__ = __matmul__ = _refuse

    def __repr__(self) -> str:
        return f"<differentiated {innermost(self)!r}>"


adapters.provide(Tracer, adapters.Adapter(describe=_refuse))
