"""The errors of a launch. Each names the argument, the cause and the fix, and is raised before anything runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cutile.language.annotations import (
    Annotation,
    ArrayAnnotation,
    ConflictingAnnotations,
    ListAnnotation,
    ScalarAnnotation,
)

if TYPE_CHECKING:
    from cutile.compiler.backend import ArrayUse
    from cutile.runtime.kernel import kernel as Kernel

_PLAIN_ERRORS = (TypeError, ValueError, OverflowError, RecursionError)


def bad_argument(kernel: Kernel, values: Sequence[Any], path: Sequence[int], cause: Exception) -> Exception:
    """`cause`, under the name of the value that the indices in `path` lead to.

    Raising it here would put this frame, which holds it and the arguments, in its traceback: a cycle.
    """
    name, value = kernel.parameter_names[path[0]], values[path[0]]
    for index in path[1:]:
        if dataclasses.is_dataclass(value):
            field = dataclasses.fields(value)[index].name
            name, value = f"{name}.{field}", getattr(value, field)
        else:
            name, value = f"{name}[{index}]", value[index]
    if type(cause) in _PLAIN_ERRORS:
        cause.args = (f"{_subject(kernel, name)}: {cause}",)
        return cause
    error = ValueError(f"{_subject(kernel, name)}: reading it raised {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error


def annotation_mismatch(annotation: Annotation, value: object) -> TypeError:
    match annotation:
        case ConflictingAnnotations(annotations):
            return TypeError(f"its annotations cannot be combined: {', '.join(map(repr, annotations))}")
        case ScalarAnnotation(dtype):
            expected = f"a scalar of {dtype}"
        case ArrayAnnotation():
            expected = "an array"
        case ListAnnotation():
            expected = "a list of arrays"
        case _:
            expected = "a tuple"
    return TypeError(f"it is annotated as {expected}, but its type is {type(value).__name__}")


def grid_extent(axis: int, extent: int, limit: int, outer_limit: int) -> Exception:
    if extent < 0:
        return OverflowError(f"Grid[{axis}] is negative: got={extent}")
    if extent > limit:
        return ValueError(
            f"Grid[{axis}] exceeds 24-bit limit: max={limit}, got={extent}. "
            "Use multiple kernel launches for larger workloads."
        )
    return ValueError(f"Grid[{axis}] is too big: max={outer_limit}, got={extent}. Put the long axis first.")


def too_many_blocks(kernel_name: str, blocks: int) -> ValueError:
    return ValueError(
        f"Kernel '{kernel_name}' loops over its blocks with a 32-bit counter, which {blocks:,} of them would overflow. "
        "Use larger tiles, or several launches"
    )


def read_only(kernel: Kernel, name: str, array: object, use: ArrayUse) -> ValueError:
    is_jax = type(array).__module__.startswith("jax")
    fix = "JAX arrays are immutable; let cutile.jax allocate the output" if is_jax else "Pass a writable array"
    return ValueError(f"{_subject(kernel, name)} is read-only, but the kernel writes it. {fix}.\n{use.write}")


def broadcast(kernel: Kernel, name: str, array: object, use: ArrayUse) -> ValueError:
    return ValueError(
        f"{_subject(kernel, name)} is broadcast (it has a stride of 0), so the kernel's stores to it would collide. "
        f"Pass an array with memory for every element, or use atomics.\n{use.plain_store}"
    )


def unknown_memory(kernel: Kernel, name: str, address: int) -> ValueError:
    return ValueError(f"{_subject(kernel, name)} claims to be CUDA memory, but the driver does not know {address:#x}")


def different_gpus(kernel: Kernel, ordinal_by_name: dict[str, int]) -> ValueError:
    places = " and ".join(f"'{name}' is on GPU {ordinal}" for name, ordinal in ordinal_by_name.items())
    return ValueError(f"Kernel '{kernel.__name__}' runs on one GPU, but {places}. Copy them to one")


def host_and_device(kernel: Kernel, on_host: str, on_gpu: str) -> ValueError:
    return ValueError(
        f"{_subject(kernel, on_host)} is in host memory, but '{on_gpu}' is on a GPU. "
        "Nothing is copied silently: move all the arrays to one side, or pin the host memory"
    )


def _subject(kernel: Kernel, name: str) -> str:
    return f"Argument '{name}' of kernel '{kernel.__name__}'"
