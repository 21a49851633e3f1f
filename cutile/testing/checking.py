"""Checks a kernel against a NumPy function."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import hypothesis
import numpy as np

import cutile
from cutile.testing.frameworks import Framework, framework_named, owner_of
from cutile.testing.gradients import Differentiated, check_derivatives
from cutile.testing.inputs import Input, described, extents_for
from cutile.testing.strategies import dtypes_from, numpy_views
from cutile.testing.values import ALL, COMPLEX, Array, Fill, float_info, is_float
from cutile.tune.autotuned import Autotuned, candidates_of

_DEFAULT_ULPS = 8
_GRADIENT_RTOL = 1e-6
"""What a finite difference is good for."""


class _Example:
    def __init__(self, inputs: list[Array], outputs: list[Array], expected: list[Array]) -> None:
        self.inputs, self.outputs, self.expected = inputs, outputs, expected

    @property
    def counts(self) -> str:
        return (
            f"the inputs ({len(self.inputs)}) and an output for each of the reference's results ({len(self.outputs)})"
        )

    def __repr__(self) -> str:
        groups = {"input": self.inputs, "output": self.outputs}
        return "".join(
            f"\n{role} {number}: {_describe(array)}" for role in groups for number, array in enumerate(groups[role])
        )


def check_kernel(
    kernel: cutile.kernel | Autotuned,
    reference: Callable[..., Any],
    inputs: Sequence[str | Input],
    *,
    grid: Any,
    args: Sequence[Any] | Callable[..., Sequence[Any]] = (),
    extents: Mapping[str, Any] | None = None,
    dtype: Any = "float32",
    max_extent: int = 200,
    fill: Fill = "normal",
    zeroed_outputs: bool = False,
    gradient: bool = False,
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
            An `Input` has its own dtype and values.
        grid: A grid, or a function that gives one from NumPy arrays like the inputs and the outputs.
        args: The kernel's further arguments, such as tile sizes, or a function like `grid` that gives them.
        extents: For some letters, a fixed extent, a range or list of extents, or a strategy.
        dtype: Of the inputs, or a strategy of them. Those of a list take turns, and share the examples.
        max_extent: Of the other letters.
        fill: The values of the inputs, as for `arrays`.
        zeroed_outputs: For a kernel that accumulates. Otherwise the outputs start as noise.
        gradient: Also checks the kernel's derived JVP against finite differences of `reference`, which then gets
            float64 arrays, and its VJP against that JVP. Both are by all float inputs.
        rtol: For float outputs. By default, 8 times the dtype's epsilon.
        atol: By default, `rtol` times the largest finite magnitude of the expected output.
        framework: As for `arrays`. It decides between the CPU and the GPU.
        seed: None tries other examples each time.
    """
    _check_call(kernel, reference, args, examples)
    for name, tolerance in {"rtol": rtol, "atol": atol}.items():
        if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
            raise ValueError(f"{name} must be a number that is not negative, got {tolerance!r}")
    described_inputs, presenter = described(inputs), framework_named(framework)
    rounds = list(map(dtypes_from, dtype if isinstance(dtype, list | tuple) and dtype else [dtype]))
    any_extents, may_reverse = extents_for(described_inputs, extents or {}, max_extent), presenter.has_negative_strides

    def example(draw: Any, any_dtype: Any) -> _Example:
        element, chosen = draw(any_dtype), draw(any_extents)
        given = [draw(each.views(chosen, element, fill, may_reverse=may_reverse)) for each in described_inputs]
        expected = _as_outputs(reference(*given))
        start: Fill = range(1) if zeroed_outputs else "bits"
        views = (
            numpy_views(each.dtype, each.shape, start, writable=True, may_reverse=may_reverse) for each in expected
        )
        return _Example(given, list(map(draw, views)), expected)

    def kernel_matches_reference(example: _Example) -> None:
        given, outputs, expected = example.inputs, example.outputs, example.expected
        before = [owner_of(output).copy() for output in outputs]
        blocks, further = (_from_arrays(name, value, example) for name, value in {"grid": grid, "args": args}.items())
        _check_count(kernel, example, further)
        with cutile.checked_execution():
            presenter.launch(cutile.launch, kernel, blocks, (*given, *outputs, *further))
        for number, (output, wanted, memory) in enumerate(zip(outputs, expected, before, strict=True)):
            _compare(f"output {number}", output, wanted, rtol, atol)
            _check_guards(f"output {number}", output, memory)
        if gradient:
            _check_gradient(presenter, kernel, blocks, further, reference, example, rtol)

    settings = hypothesis.settings(
        max_examples=-(-examples // len(rounds)),
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],  # explaining traces the compiler, for seconds
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    for any_dtype in rounds:
        test = settings(hypothesis.given(hypothesis.strategies.composite(example)(any_dtype))(kernel_matches_reference))
        (test if seed is None else hypothesis.seed(seed)(test))()


def _check_gradient(
    presenter: Framework, kernel: Any, grid: Any, further: Sequence[Any], reference: Any, example: _Example, rtol: Any
) -> None:
    given, arrays = example.inputs, [*example.inputs, *example.outputs]
    varied, outputs = [i for i, array in enumerate(given) if is_float(array.dtype)], range(len(given), len(arrays))
    floats = [array.dtype for array in arrays if is_float(array.dtype)]

    def results(replaced: Mapping[int, Array]) -> dict[int, Array]:
        found = _as_outputs(reference(*(replaced.get(i, array) for i, array in enumerate(given))))
        if any(is_float(each.dtype) and each.dtype != np.float64 for each in found):
            raise TypeError("To check a gradient, reference must return float64 for float64; use `.astype(x.dtype)`")
        return {i: each for i, each in zip(outputs, found, strict=True) if is_float(each.dtype)}

    def run(derived: Any, blocks: Any, *args: Any) -> None:
        presenter.launch(cutile.launch, derived, blocks, args)

    if any(dtype.kind == "c" for dtype in floats):
        raise TypeError("A gradient cannot be checked with complex arrays; pass their parts as real ones")
    if not varied:
        raise TypeError("To check a gradient, an input must be of a float dtype")
    tolerance = max(rtol or 0, _GRADIENT_RTOL, *(4 * _DEFAULT_ULPS * float(float_info(each).eps) for each in floats))
    check_derivatives(Differentiated(run, kernel, grid, (*arrays, *further), outputs), results, varied, tolerance)


def _check_call(kernel: object, reference: object, args: object, examples: int) -> None:
    if not isinstance(kernel, cutile.kernel | Autotuned):
        raise TypeError(f"The first argument of check_kernel must be decorated with @ct.kernel, got {kernel!r}")
    if not callable(reference) or isinstance(reference, cutile.kernel | Autotuned):
        raise TypeError(f"reference must be a function of NumPy arrays, got {reference!r}")
    if not (callable(args) or isinstance(args, list | tuple)):
        raise TypeError(f"args must be a list, or a function that gives one; got {args!r}")
    if examples < 1:
        raise ValueError(f"examples must be positive, got {examples!r}")


def _as_outputs(returned: Any) -> list[Array]:
    outputs = [np.atleast_1d(each) for each in (returned if isinstance(returned, tuple) else (returned,))]
    if not outputs or any(output.dtype not in map(np.dtype, ALL + COMPLEX) for output in outputs):
        raise TypeError(f"reference must return an array of numbers, or a tuple of them; got {returned!r:.200}")
    return outputs


def _from_arrays(name: str, option: Any, example: _Example) -> Any:
    """The option itself, or what it gives if it is a function."""
    if not callable(option):
        return option
    arrays = *example.inputs, *example.outputs
    try:
        inspect.signature(option).bind(*arrays)
    except TypeError:
        raise TypeError(f"{name} must take {example.counts}, as {len(arrays)} arguments") from None
    return option(*arrays)


def _check_count(kernel: cutile.kernel | Autotuned, example: _Example, further: object) -> None:
    if not isinstance(further, list | tuple):
        raise TypeError(f"args must give a list or a tuple, got {further!r}")
    try:
        candidates_of(kernel)[0].arguments((*example.inputs, *example.outputs, *further))
    except TypeError as error:
        raise TypeError(f"{error}: {example.counts}, and then {len(further)} from args") from None


def _describe(array: Array) -> str:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return f"{array.dtype} of shape {array.shape} and strides {strides}, at address {array.ctypes.data % 16} modulo 16"


def _compare(name: str, actual: Array, expected: Array, rtol: float | None, atol: float | None) -> None:
    if not is_float(actual.dtype):
        np.testing.assert_array_equal(actual, expected, err_msg=f"{name} differs from the reference")
        return
    rtol = _DEFAULT_ULPS * float(float_info(actual.dtype).eps) if rtol is None else rtol
    with np.errstate(invalid="ignore"):
        wide = np.complex128 if actual.dtype.kind == "c" else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
    atol = rtol * float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) if atol is None else atol
    np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=f"{name} differs from the reference")


def _check_guards(name: str, output: Array, memory_before: Array) -> None:
    memory = owner_of(output)
    offset_bytes = output.ctypes.data - memory.ctypes.data if output.size else 0
    np.ndarray(output.shape, output.dtype, memory_before.view(np.uint8), offset_bytes, output.strides)[...] = output
    if memory.tobytes() != memory_before.tobytes():
        raise AssertionError(f"the kernel wrote outside {name}")
