"""Kernels as text, for the files of `torch.export` and `jax.export`. Loading one needs no source and runs no pickle.

The text is a line with the format's version, and then compressed JSON in base 64. It holds the IR of each
configuration, built with the call's constants and with nothing known of its arrays but their dtypes and ranks. Where
it is loaded, it is a kernel like any other: specialised on each launch's arrays, compiled, tuned and differentiated.
"""

from __future__ import annotations

import base64
import binascii
import dataclasses
import functools
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cutile import ir
from cutile.base.constraints import ArrayConstraint, ConstantConstraint, ListConstraint, ScalarConstraint
from cutile.base.errors import TileTypeError
from cutile.base.options import ByTarget
from cutile.compiler.definition import Constraints, KernelDefinition, KernelParameter, binary_parameters, without_facts
from cutile.ir import ops
from cutile.ir.inline_code import InlineCode, Snippet
from cutile.ir.rewriting import clone_kernel, substitute
from cutile.ir.serialization import from_json, to_json
from cutile.ir.surrogate import Surrogate
from cutile.ir.verifier import verify
from cutile.language.annotations import ArrayAnnotation, ConstantAnnotation, ListAnnotation, ScalarAnnotation
from cutile.passes.absence import mask_absent_lanes
from cutile.portable.wrappers import AnyKernel
from cutile.runtime import leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.autotuned import Autotuned, autotune, candidates_of
from cutile.tune.candidates import Candidate, each_that_compiles

_VERSION_LINE = "cutile kernel 1"
_CHOICE = "configuration number"  # the one tuned parameter, with a name that no other can have


@dataclass(frozen=True)
class Configuration:
    program: ir.Kernel
    hints: dict[str, dict[str, Any]]
    """By target."""
    backend: str | None


@dataclass(frozen=True)
class Argument:
    name: str
    annotation: ArrayAnnotation | ListAnnotation | ScalarAnnotation | None
    constraint: ArrayConstraint | ListConstraint | ScalarConstraint
    """What the IR was built for."""


@dataclass(frozen=True)
class ExportedKernel:
    arguments: tuple[Argument, ...]
    configurations: tuple[Configuration, ...]
    tolerance: float | None = None
    ignore: tuple[str, ...] = ()


_CLASSES = (
    *(ExportedKernel, Configuration, Argument),
    *(ArrayAnnotation, ListAnnotation, ScalarAnnotation),
    *(ArrayConstraint, ListConstraint, ScalarConstraint),
    *(Surrogate, InlineCode, Snippet),
)


class Export(NamedTuple):
    text: str
    arguments: list[int]
    """The positions of the arguments that the loaded kernel takes: all but the constants."""
    candidates: list[int]
    """The positions of the configurations that it has: those that compile."""


def export(kernel: AnyKernel, stand_ins: Sequence[Any]) -> Export:
    """`kernel` must be flat; see `wrappers.flattened`. NumPy's scalars are to be stored as Python's."""
    stand_ins = [each.item() if isinstance(each, np.generic) else each for each in stand_ins]
    parts, constraints = candidates_of(kernel)[0].leaves(stand_ins)
    kept = [i for i in range(len(stand_ins)) if not isinstance(parts[i].constraint, ConstantConstraint)]
    declared = {each.name: each for each in kernel.definition.parameters}
    general = dict(zip(declared, map(_general, constraints, declared.values()), strict=True))
    names = [parts[i].name for i in kept]
    annotations: list[Any] = [declared[name].annotation for name in names]
    arguments = tuple(Argument(n, each, general[n]) for n, each in zip(names, annotations, strict=True))

    def configuration(candidate: Candidate) -> Configuration:
        options = candidate.kernel.options
        return Configuration(_program(candidate, stand_ins, names), options.hints_by_target(), options.backend)

    configurations = dict(each_that_compiles(configuration, candidates_of(kernel)))
    content = ExportedKernel(arguments, tuple(configurations.values()))
    if isinstance(kernel, Autotuned):
        ignored = tuple(parts[i].name for i in kept if parts[i].parameter in kernel.space.ignore)
        content = dataclasses.replace(content, tolerance=kernel.space.tolerance, ignore=ignored)
    body = base64.b64encode(zlib.compress(json.dumps(to_json(content), separators=(",", ":")).encode()))
    return Export(f"{_VERSION_LINE}\n{body.decode()}", kept, list(configurations))


def static_axes(annotation: object, rank: int) -> set[int]:
    """The axes of an array on which an exported kernel has the extent, or a later stride, compiled in."""
    static = annotation.element if isinstance(annotation, ListAnnotation) else annotation
    if not isinstance(static, ArrayAnnotation):
        return set()
    inner = {later for axis in static.static_stride_dims for later in range(axis % rank + 1, rank)}
    return {axis % rank for axis in static.static_shape_dims} | inner


def _general(constraint: Any, parameter: KernelParameter) -> Any:
    """It keeps the promise of 32-bit offsets, which can be taken back but not added."""
    general = without_facts(constraint, parameter.annotation)
    if not isinstance(general, ArrayConstraint) or general.dtype.is_complex:  # whose IR depends on that promise
        return general
    return dataclasses.replace(general, offsets_fit_int32=True)


def _described(constraint: Any) -> str:
    """All that the IR depends on."""
    match constraint:
        case ListConstraint(element=element):
            return f"a list, each item {_described(element)}"
        case ArrayConstraint(dtype=dtype, shape_constant=extents, stride_constant=strides):
            shape, steps = (", ".join("?" if n is None else str(n) for n in each) for each in (extents, strides))
            return f"an array {dtype}[{shape}] with strides [{steps}] and {constraint.index_dtype} indices"
        case ScalarConstraint(dtype=dtype, is_double=is_double):
            return f"a {dtype} scalar" + " from a double" * is_double
    return "a constant"


def _program(candidate: Candidate, stand_ins: Sequence[Any], names: Sequence[str]) -> ir.Kernel:
    """Only `names` stay parameters. The scalars that are tuned, or left to their defaults, are compiled in."""
    kernel = candidate.kernel
    parts, constraints = leaves.of_launch(kernel, candidate.arguments(stand_ins))
    program = kernel.build_ir(list(map(_general, constraints, kernel.definition.parameters)))
    mask_absent_lanes(program)  # what it consumes is the front end's own, and no part of the format
    prologue, constants = ir.Builder(ir.Block(), program.location), {}
    for part in parts:
        if part.name not in names and (own := [each for each in program.parameters if each.argument == part.name]):
            if part.arrays:
                raise TypeError(f"Argument '{part.name}' of kernel '{kernel.__name__}' must be given to be exported")
            for each, number in zip(own, (part.value.real, part.value.imag), strict=False):
                constants[each.value] = prologue.constant(number, each.value.dtype)
    substitute(program.body, constants)
    program.body.ops[:0] = prologue.block.ops
    program.parameters = tuple(each for each in program.parameters if each.value not in constants)
    return program


@functools.cache
def load(text: str) -> AnyKernel:
    version, _, body = text.partition("\n")
    if version != _VERSION_LINE:
        raise ValueError(
            f"This file holds a kernel in the format {version[:40]!r}, which needs a later cutile; upgrade it"
        )
    try:
        content: ExportedKernel = from_json(json.loads(zlib.decompress(base64.b64decode(body))), _CLASSES)
    except (ValueError, binascii.Error, zlib.error) as error:
        raise ValueError(f"This file holds a kernel that cannot be read: {error}") from None
    for each in content.configurations:
        verify(each.program)
    parameters = [KernelParameter(each.name, each.annotation) for each in content.arguments]
    parameters.append(KernelParameter(_CHOICE, ConstantAnnotation(), default=0))
    name, build = content.configurations[0].program.name, functools.partial(_specialized, content)
    options = [_options_of(each) for each in content.configurations]
    kernel = Kernel(KernelDefinition(name, tuple(parameters), build), **options[0])
    if len(options) == 1:
        return kernel
    configs = [{_CHOICE: number} | (each if each != options[0] else {}) for number, each in enumerate(options)]
    return autotune(configs, tolerance=content.tolerance, ignore=content.ignore)(kernel)


def _options_of(configuration: Configuration) -> dict[str, Any]:
    options: dict[str, Any] = {"backend": configuration.backend}
    for name, default in configuration.hints["default"].items():
        by_target = {target: hints[name] for target, hints in configuration.hints.items() if name in hints}
        options[name] = ByTarget(**by_target) if len(by_target) > 1 else default
    return options


def _specialized(content: ExportedKernel, constraints: Constraints) -> ir.Kernel:
    """The IR that the front end would have built for these constraints."""
    *given, choice = constraints
    assert isinstance(choice, ConstantConstraint) and isinstance(choice.value, int)
    program = clone_kernel(content.configurations[choice.value].program)
    parameters = [KernelParameter(each.name, each.annotation) for each in content.arguments]
    for argument, parameter, constraint in zip(content.arguments, parameters, given, strict=True):
        expected, found = _described(argument.constraint), _described(_general(constraint, parameter))
        if found != expected:
            subject = f"Argument '{argument.name}' of kernel '{program.name}'"
            raise TileTypeError(f"{subject} was exported as {expected}, but is {found}", program.location)

    prologue, declared = ir.Builder(ir.Block(), program.location), binary_parameters(parameters, given)
    replacements = {
        old.value: new.value if new.constant is None else prologue.constant(new.constant, new.value.dtype)
        for old, new in zip(program.parameters, declared, strict=True)
    }
    substitute(program.body, replacements)
    program.parameters, program.body.ops[:0] = declared, prologue.block.ops
    if not all(each.offsets_fit_int32 for each in given if isinstance(each, ArrayConstraint)):
        for op in program.body.walk():
            if isinstance(op, ops.Access):
                op.array = dataclasses.replace(op.array, offsets_fit_int32=False)
    return program
