"""From a call's arguments to the primitive's operands."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cutile.portable import symbolic, wrappers
from cutile.portable.call import Call, Output, extents_of, numpy_dtype_of
from cutile.tune.autotuned import grids_of
from cutile_adapters.calls.jax import avals, primitive, scalars
from cutile_adapters.calls.jax.scalars import Origin
from cutile_adapters.calls.jax.static import Operand, Result, Static, StaticCall, check


def call(call: Call, like: object = None) -> Sequence[jax.Array]:
    kernel, skeleton = wrappers.flattened(call.kernel, call.skeleton)
    if skeleton and any(skeleton[2]):
        raise TypeError(f"In JAX, kernel '{kernel.__name__}' cannot take a list; pass a tuple")
    collected = _Operands()
    slots = tuple(collected.slot_for(i, value, i in call.updated) for i, value in enumerate(call.values))
    grids = tuple(_read_grid(each) for each in grids_of(call.kernel, call.grid))
    static = StaticCall.of(kernel, grids, slots)
    if collected.origins:
        static = scalars.resolved(static, tuple(collected.origins.items()))
    if updated := check(static):
        slots = tuple(collected.initialised(slot) if i in updated else slot for i, slot in enumerate(slots))
        static = dataclasses.replace(static, slots=slots)
    return primitive.bind(static, avals.varying_alike([avals.gathered(array) for array in collected.arrays]))


class _Operands:
    def __init__(self) -> None:
        self.arrays: list[jax.Array] = []
        self.origins: dict[int, Origin] = {}  # of the arguments that may stand for scalars, by position
        self._by_id: dict[int, int] = {}  # an array that is passed twice is one buffer, as it is in a launch
        self._updated: set[int] = set()

    def slot_for(self, position: int, value: Any, is_updated: bool) -> Operand | Result | Static:
        if isinstance(value, Output):
            return self._output(value)
        if not (isinstance(value, jax.Array | np.ndarray) or symbolic.is_symbolic(value)):
            if is_updated:
                raise TypeError(f"InputOutput takes a JAX array, got {type(value).__name__}")
            return Static.of(value)
        array = as_array(value)
        if not array.shape and not is_updated:
            return self._without_axes(position, array)
        number = self._by_id.get(id(value))
        if number is None or (is_updated and number in self._updated):
            number = self._add(array)
            self._by_id.setdefault(id(value), number)
        if not is_updated:
            return Operand(number, array.shape, array.dtype)
        self._updated.add(number)
        return Result(array.shape, array.dtype, number)

    def initialised(self, slot: Any) -> Any:
        """An output that the kernel reads starts as zeros, unless it has a value."""
        if slot.number is not None:
            return slot
        return Result(slot.shape, slot.dtype, self._add(jnp.zeros(slot.shape, slot.dtype)))

    def _add(self, array: jax.Array) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _output(self, output: Output) -> Result:
        _require_untraced(output.shape)
        dtype = numpy_dtype_of(output)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise TypeError(f"JAX makes an output of {dtype} only after jax.config.update('jax_enable_x64', True)")
        shape = tuple(extent if symbolic.is_symbolic(extent) else int(extent) for extent in extents_of(output))
        return Result(shape, dtype, None if output.fill is None else self._add(jnp.full(shape, output.fill, dtype)))

    def _without_axes(self, position: int, array: jax.Array) -> Operand:
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            self.origins[position], array = Origin.KEY, _seed_of(array)
        else:
            self.origins[position] = Origin.NUMBER if jax.typeof(array).weak_type else Origin.ARRAY
        return Operand(self._add(array), array.shape, array.dtype)


def as_array(value: Any) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        dtype = jax.dtypes.canonicalize_dtype(value.dtype)
        if dtype != value.dtype and (value.astype(dtype) != value).any():
            raise TypeError(f"JAX would truncate this {value.dtype} array to {dtype}; set jax_enable_x64")
    return jnp.asarray(value)


def _seed_of(key: jax.Array) -> jax.Array:
    """The high and low words of a 64-bit seed. For the default generator, that of `jax.random.key(n)` is `n`."""
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def _read_grid(grid: Any) -> tuple[Any, Any, Any]:
    _require_untraced(grid)
    return symbolic.read_grid(grid)


def _require_untraced(extents: Any) -> None:
    if any(isinstance(each, jax.core.Tracer) for each in (extents if isinstance(extents, tuple | list) else [extents])):
        raise TypeError("A grid or a shape cannot be traced; compute it from shapes, or from static arguments")
