"""Checks a kernel against a NumPy function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import hypothesis
import numpy as np

import cutile
from cutile.testing.frameworks import framework_named, owner_of
from cutile.testing.strategies import as_strategy, numpy_views, shapes
from cutile.testing.values import Array, Fill, float_info, is_float

_DEFAULT_ULPS = 8


class _Example:
    def __init__(self, inputs: list[Array], outputs: list[Array], expected: list[Array]) -> None:
        self.inputs, self.outputs, self.expected = inputs, outputs, expected

    def __repr__(self) -> str:
        groups = {"input": self.inputs, "output": self.outputs}
        return "".join(
            f"\n{role} {number}: {_describe(array)}" for role in groups for number, array in enumerate(groups[role])
        )


def check_kernel(
    kernel: cutile.kernel,
    reference: Callable[..., Any],
    inputs: Sequence[str],
    *,
    grid: Callable[..., tuple[int, ...]],
    args: Sequence[Any] = (),
    dtype: Any = "float32",
    max_extent: int = 200,
    fill: Fill = "normal",
    zeroed_outputs: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    framework: str = "numpy",
    examples: int = 50,
    seed: int | None = 0,
) -> None:
    """Launches `kernel` on `(*inputs, *outputs, *args)` for many shapes and views. Raises for the simplest that fails.

    The outputs must equal what `reference(*inputs)` returns, and no byte around them may change. On the CPU the
    launches are checked for races and undefined values too, as by `checked_execution`.

    Args:
        reference: Takes NumPy arrays, and returns an array or a tuple of arrays. The outputs get their dtypes and
            shapes; a scalar becomes an output of shape `(1,)`.
        inputs: The axes of each input, a letter for each. `["mk", "kn"]` are the factors of a matrix product.
        grid: Gives the grid, from NumPy arrays like the inputs and the outputs.
        args: The kernel's further arguments, such as tile sizes.
        dtype: Of the inputs, or a strategy for it.
        fill: The values of the inputs, as for `arrays`.
        zeroed_outputs: For a kernel that accumulates. Otherwise the outputs start as noise.
        rtol: For float outputs. By default, 8 times the dtype's epsilon.
        atol: By default, `rtol` times the largest finite magnitude of the expected output.
        framework: As for `arrays`. It decides between the CPU and the GPU.
        seed: None tries other examples each time.
    """
    if isinstance(inputs, str) or not all(isinstance(axes, str) and axes.isalpha() for axes in inputs):
        raise TypeError(
            f'inputs must be a list with letters for the axes of each input, as ["mk", "kn"]; got {inputs!r}'
        )
    presenter, letters = framework_named(framework), sorted(set("".join(inputs)))
    extents_of_letters = shapes(len(letters), max_extent=max_extent)

    def views(element: Any, shape: tuple[int, ...], values: Fill, *, writable: bool) -> Any:
        return numpy_views(element, shape, values, writable=writable, may_reverse=presenter.has_negative_strides)

    def example(draw: Any) -> _Example:
        element, extents = draw(as_strategy(dtype)), dict(zip(letters, draw(extents_of_letters), strict=True))
        given = [draw(views(element, tuple(extents[axis] for axis in axes), fill, writable=False)) for axes in inputs]
        returned = reference(*given)
        expected = [np.atleast_1d(each) for each in (returned if isinstance(returned, tuple) else (returned,))]
        start: Fill = range(1) if zeroed_outputs else "bits"
        return _Example(
            given, [draw(views(each.dtype, each.shape, start, writable=True)) for each in expected], expected
        )

    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(hypothesis.strategies.composite(example)())
    def kernel_matches_reference(example: _Example) -> None:
        given, outputs, expected = example.inputs, example.outputs, example.expected
        before = [owner_of(output).copy() for output in outputs]
        with cutile.checked_execution():
            presenter.launch(cutile.launch, kernel, grid(*given, *outputs), (*given, *outputs, *args))
        for number, (output, wanted, memory) in enumerate(zip(outputs, expected, before, strict=True)):
            _compare(f"output {number}", output, wanted, rtol, atol)
            _check_guards(f"output {number}", output, memory)

    (kernel_matches_reference if seed is None else hypothesis.seed(seed)(kernel_matches_reference))()


def _describe(array: Array) -> str:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return f"{array.dtype} of shape {array.shape} and strides {strides}, at address {array.ctypes.data % 16} modulo 16"


def _compare(name: str, actual: Array, expected: Array, rtol: float | None, atol: float | None) -> None:
    if not is_float(actual.dtype):
        np.testing.assert_array_equal(actual, expected, err_msg=f"{name} differs from the reference")
        return
    rtol = _DEFAULT_ULPS * float(float_info(actual.dtype).eps) if rtol is None else rtol
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    atol = rtol * float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) if atol is None else atol
    np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=f"{name} differs from the reference")


def _check_guards(name: str, output: Array, memory_before: Array) -> None:
    memory = owner_of(output)
    offset_bytes = output.ctypes.data - memory.ctypes.data if output.size else 0
    np.ndarray(output.shape, output.dtype, memory_before.view(np.uint8), offset_bytes, output.strides)[...] = output
    if memory.tobytes() != memory_before.tobytes():
        raise AssertionError(f"the kernel wrote outside {name}")
