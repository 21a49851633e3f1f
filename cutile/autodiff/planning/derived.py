"""Makes a launchable kernel of a block.

The block was derived with no facts about its arrays, so one serves every layout. Each launch adds those of its own
arguments, such as alignment and strides of 1, as the front end does for a kernel from source.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cutile import ir
from cutile.autodiff.inspection.hazards import mark_exchanges
from cutile.autodiff.program.arrays import Array, Dimension, accesses, root_of, view_of, written_arrays
from cutile.autodiff.program.dataflow import free_values, tidy
from cutile.autodiff.program.motion import load_early
from cutile.base.constraints import ArrayConstraint
from cutile.base.dtypes import bfloat16, float16, float32, int64
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.base.location import Location
from cutile.compiler.definition import Constraints, KernelDefinition, KernelParameter, binary_parameters
from cutile.ir import ops
from cutile.ir.rewriting import Substitution, clone_block, rewrite, substitute
from cutile.language.annotations import Annotation, ArrayAnnotation, ScalarAnnotation
from cutile.runtime.kernel import kernel as Kernel


@dataclass(frozen=True)
class Derived:
    kernel: Kernel
    arguments: tuple[ir.Value, ...]
    """The arrays and scalars that the kernel takes, in order."""
    written: frozenset[Array]


def derive(name: str, block: ir.Block, location: Location, backend: str | None = None) -> Derived:
    """`block` is used up."""
    name = _identifier(name)
    rewrite(block, _without_round_trip)
    tidy(block)
    load_early(block)
    mark_exchanges(block)
    _prefer_arrays_in_use(block)
    used = (value.array if isinstance(value, Dimension) else value for value in free_values(block))
    arguments = tuple(dict.fromkeys(used))
    parameters = tuple(map(KernelParameter, _distinct_names(arguments), map(_annotation, arguments)))
    ir_builder = functools.partial(_specialized, ir.Kernel(name, (), block, location), arguments, parameters)
    kernel = Kernel(KernelDefinition(name, parameters, ir_builder), backend=backend)
    return Derived(kernel, arguments, frozenset(written_arrays(block)))


def _without_round_trip(builder: ir.Builder, op: ir.Op) -> ir.Value | None:
    """A cotangent that is widened, viewed and narrowed again for a product is only viewed, so TMA can feed it."""
    if not (isinstance(op, ops.Cast) and op.source.dtype is float32 and op.result.dtype in (float16, bfloat16)):
        return None

    def narrow(wide: ir.Value) -> ir.Value | None:
        match wide.producer:
            case ops.Cast(source) if source.dtype is op.result.dtype:
                return source
            case ops.Reshape() | ops.Permute() as view if viewed := narrow(view.source):
                return builder.value(replace(view, source=viewed), viewed.dtype, wide.shape)
        return None

    return narrow(op.source)


def _prefer_arrays_in_use(block: ir.Block) -> None:
    """An array that is wanted only for its shape need not be passed: another has that shape, if only an argument."""
    free = free_values(block)
    in_use = {value.origin: value for value in free if isinstance(value, Array)}
    extents = [each for each in free if isinstance(each, Dimension) and not each.is_stride and each.array not in free]
    substitute(block, {each: in_use.get(each.array.origin, each.array.origin).extents[each.axis] for each in extents})


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).rstrip("_") or "unnamed"


def _distinct_names(arguments: Sequence[ir.Value]) -> list[str]:
    names: list[str] = []
    seen: Counter[str] = Counter()
    for argument in arguments:
        name = stem = _identifier(argument.name)
        while name in names:
            seen[stem] += 1
            name = f"{stem}_{seen[stem]}"
        names.append(name)
    return names


def _annotation(argument: ir.Value) -> Annotation:
    if isinstance(argument, Array):
        return ArrayAnnotation(index_dtype=argument.index_dtype)
    return ScalarAnnotation(argument.dtype) if argument.dtype.bitwidth == 64 else None


def _specialized(
    template: ir.Kernel, arguments: Sequence[ir.Value], parameters: Sequence[KernelParameter], constraints: Constraints
) -> ir.Kernel:
    binary, prologue = binary_parameters(parameters, constraints), ir.Builder(ir.Block(), template.location)
    words, known = (parameter.value for parameter in binary), Substitution()
    small, conjugated = set[ir.Value](), set[ir.Value]()
    for argument, constraint in zip(arguments, constraints, strict=True):
        if not isinstance(argument, Array):
            known[argument] = prologue.cast(next(words), argument.dtype)
            continue
        assert isinstance(constraint, ArrayConstraint)
        known[argument] = prologue.bitcast(next(words), argument.dtype)
        conjugated |= {argument} if constraint.dtype.is_complex and constraint.dtype.element else set()
        if argument.extents and constraint.index_dtype is int64 and argument.index_dtype is not int64:
            raise TileUnsupportedFeatureError(
                f"'{argument.name}' has a stride beyond int32, and the array that it belongs to has none; copy it",
                template.location,
            )
        small |= {argument} if constraint.offsets_fit_int32 else set()
        constants = constraint.shape_constant + constraint.stride_constant
        for dimension, constant in zip(argument.extents + argument.strides, constants, strict=True):
            word = prologue.cast(next(words), dimension.dtype)
            known[dimension] = word if constant is None else prologue.constant(constant, dimension.dtype)
    body = clone_block(template.body, known)
    for original, twin in zip(accesses(template.body), accesses(body), strict=True):
        view = view_of(original)
        twin.array = replace(twin.array, offsets_fit_int32=view is not None and view.array in small)
    if conjugated:
        rewrite(body, functools.partial(_conjugating, {root_of(known[array]) for array in conjugated}))
    body.ops[:0] = prologue.block.ops
    return replace(template, parameters=binary, body=body)


def _conjugating(pointers: Collection[ir.Value], builder: ir.Builder, op: ir.Op) -> ir.Value | None:
    """PyTorch conjugates lazily, so such an array holds the negatives of its imaginary parts."""
    if not (isinstance(op, ops.Load | ops.Gather) and root_of(op.array.pointer) in pointers):
        return None

    def conjugate(pairs: ir.Value) -> ir.Value:
        is_imaginary = builder.apply(ir.Fn.EQ, builder.iota(pairs.shape, len(pairs.shape) - 1), 1)
        return builder.apply(ir.Fn.SELECT, is_imaginary, builder.apply(ir.Fn.NEG, pairs), pairs)

    twin = replace(op, padding=conjugate(op.padding)) if isinstance(op, ops.Gather) and op.padding else replace(op)
    return conjugate(builder.value(twin, op.result.dtype, op.result.shape))
