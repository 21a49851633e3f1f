"""Checks of a launch's derivatives against a NumPy function."""

import functools

import numpy as np

import cutile as ct
from cutile.testing.gradients import Differentiated, check_derivatives

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO

_random = np.random.default_rng(0)


def reseed():
    _random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape, dtype=np.float64):
    return np.asarray(_random.standard_normal(shape)).astype(dtype)


def blank(*shape, dtype=np.float64):
    return np.zeros(shape, dtype)


class Recorded:
    """An executor that also keeps each launch."""

    def __init__(self, run):
        self._run, self.launches = run, []

    def __call__(self, kernel, grid, *args):
        self.launches.append((kernel, args))
        self._run(kernel, grid, *args)

    @property
    def names(self):
        return [kernel.__name__ for kernel, _ in self.launches]

    @property
    def parameters(self):
        return [name for kernel, _ in self.launches for name in kernel.parameter_names]

    def ops(self, kind):
        programs = (kernel.build_ir(kernel.constraints_for(args)) for kernel, args in self.launches)
        return [op for program in programs for op in program.body.walk() if isinstance(op, kind)]


def check(run, kernel, grid, args, reference, *, inputs, outputs, rtol=1e-6):
    """`reference` maps the arrays at the positions `inputs` to those at `outputs`. Gives the launches of a VJP."""

    def results(arrays):
        found = reference(*(arrays[i] for i in inputs))
        return dict(zip(outputs, found if isinstance(found, tuple) else (found,), strict=True))

    recorded = Recorded(run)
    check_derivatives(Differentiated(recorded, kernel, grid, args, outputs), results, inputs, rtol)
    last_jvp = max(i for i, name in enumerate(recorded.names) if name.endswith("_jvp"))
    del recorded.launches[: last_jvp + 1]
    return recorded


def on_cpu(kernel, grid, *args):
    """By the interpreter, which compiles soonest."""
    ct.launch(None, grid, _interpreted(kernel), args)


@functools.cache
def _interpreted(kernel):
    return kernel.replace_hints(backend="interpreter")


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
