"""Makes one run in a child process, which can be killed if it hangs and cannot spoil our context if it faults.

On the CPU the child is a fork. CUDA does not survive one, so a GPU's child is a new interpreter. It is sent the
binary and the arrays' bytes, and so needs neither the kernel's module nor a framework. Neither child is a
`multiprocessing.Process`: a data loader's worker may not start one, and a spawned one would rerun the user's script.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from cutile.base.constraints import ConstantConstraint, ScalarConstraint
from cutile.base.dtypes import float64, int64, uint64
from cutile.base.target import target_of
from cutile.compiler.backend import GpuKernel
from cutile.language.annotations import Annotation, ScalarAnnotation
from cutile.runtime import leaves, loading
from cutile.runtime.native import warm
from cutile.tune.benches import Bench, bench_for
from cutile.tune.contest import Entrant
from cutile.tune.regions import regions_of

CHILD_CODE = "from cutile.tune import isolation; isolation.serve()"


def run(entrant: Entrant, bench: Bench, timeout_sec: float) -> None:
    """Raises what the run raised, or `TimeoutError`. The child's start does not count against the limit."""
    ours, theirs = multiprocessing.Pipe()
    with ours, contextlib.ExitStack() as cleanup:
        with theirs:
            if bench.capability is None:
                _fork(entrant, theirs, cleanup)
            else:
                _spawn(theirs, cleanup)
        try:
            if bench.capability is not None:
                ours.send(_job(entrant, bench))
            ours.recv()
            if not ours.poll(timeout_sec):
                raise TimeoutError(f"The first run took more than {timeout_sec} s")
            error = ours.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError("The process of the first run died") from None
    if error:
        raise error


def _answer(parent: Connection, prepare: Callable[[], Callable[[], None]]) -> None:
    """Sends None when the run starts, and then its exception or None."""
    try:
        try:
            launch = prepare()
        finally:
            parent.send(None)
        launch()
    except Exception as error:
        parent.send(_picklable(error))
    else:
        parent.send(None)


def _picklable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return error


def _fork(entrant: Entrant, connection: Connection, cleanup: contextlib.ExitStack) -> None:
    launch = entrant.prepare(None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about other threads' locks, on which the limit would end a wait
        child = os.fork()
    if child == 0:
        try:
            _answer(connection, lambda: launch)
        finally:
            os._exit(0)
    cleanup.callback(os.waitpid, child, 0)
    cleanup.callback(os.kill, child, signal.SIGKILL)


def _spawn(connection: Connection, cleanup: contextlib.ExitStack) -> None:
    command = [sys.executable, "-c", CHILD_CODE, str(connection.fileno())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = cleanup.enter_context(subprocess.Popen(command, pass_fds=[connection.fileno()], env=environment))
    cleanup.callback(child.kill)


def _job(entrant: Entrant, bench: Bench) -> tuple[Any, ...]:
    parts, constraints = leaves.of_launch(entrant.kernel, entrant.make_args())
    parts = [part for part in parts if not isinstance(part.constraint, ConstantConstraint)]
    regions = regions_of(array for part in parts for array in part.arrays)
    bench.wait()
    words, target = entrant.kernel.words_for(entrant.make_args()), target_of(bench.capability)
    compiled = entrant.kernel.refined(constraints, words, target)[0].compiled_for(constraints, target)
    portable = [part._replace(value=_portable(part)) for part in parts]
    contents = [bench.read(region.start, region.size_bytes) for region in regions]
    return bench.device, warm.read_grid(entrant.grid), compiled, portable, regions, contents


def _portable(part: leaves.Leaf) -> Any:
    """Arrays go by their identity, and scalars lose any subclass."""
    if isinstance(part.constraint, ScalarConstraint):
        dtype = part.constraint.dtype
        return (float if dtype.is_float else int if dtype.is_integer else bool)(part.value)
    return [id(array) for array in part.value] if isinstance(part.value, list) else id(part.value)


def serve() -> None:
    """The whole life of a GPU's child."""
    with Connection(int(sys.argv[1])) as parent, contextlib.ExitStack() as cleanup:
        _answer(parent, lambda: _load(parent.recv(), cleanup))


def _load(job: tuple[Any, ...], cleanup: contextlib.ExitStack) -> Callable[[], None]:
    ordinal, grid, compiled, parts, regions, contents = job
    bench = cleanup.enter_context(bench_for(ordinal, None, flush_l2=False))
    views: dict[int, Any] = {}
    for region, content in zip(regions, contents, strict=True):
        bench.write(twin := region.allocate_twin(bench), content)
        views |= region.views_at(twin, bench)

    def argument(part: leaves.Leaf) -> Any:
        if isinstance(part.constraint, ScalarConstraint):
            return part.value
        return [views[each] for each in part.value] if isinstance(part.value, list) else views[part.value]

    kernel, args = _Precompiled(compiled, parts), tuple(map(argument, parts))
    warm.launch(0, 0, kernel, args)  # only loads it

    def launch() -> None:
        warm.launch(0, grid, kernel, args)
        bench.wait()

    return launch


class _Precompiled(warm.Dispatcher):
    """A kernel of one variant, whose parameters are another's run-time leaves."""

    def __init__(self, compiled: GpuKernel, parts: Sequence[leaves.Leaf]) -> None:
        super().__init__(tuple(map(_annotation, parts)))
        self.__name__, self.parameter_names = compiled.recipe.symbol, [part.name for part in parts]
        self._compiled = compiled

    def _specialize(
        self, constraints: object, words: object, context: warm.Context, blocks: int
    ) -> tuple[GpuKernel, warm.Function, tuple[()], int]:
        return self._compiled, loading.load(self._compiled.cubin, self._compiled.recipe, context), (), 0

    def _group_aliases(self, constraints: object, overlapping: Iterable[tuple[int, int]]) -> tuple[()]:
        return ()


def _annotation(part: leaves.Leaf) -> Annotation:
    match part.constraint:
        case ScalarConstraint(dtype=dtype) if dtype in (float64, int64, uint64):
            return ScalarAnnotation(dtype)
    return None
