import os

import pytest

import cutile as ct
from cutile.portable.axes import Axes
from tests.frameworks.kernels import times
from tests.runtime.support import python


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_sharded_jit_gathers_nothing_along_independent_axes(kind):
    pytest.importorskip("jax")
    done = python("-m", "tests.frameworks.sharded", kind, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    assert done.stdout.split() == [kind], done.stderr


def test_two_processes_train_together_by_hand_and_by_dtensor(tmp_path):
    pytest.importorskip("torch")
    done = python("-m", "tests.frameworks.distributed", tmp_path / "rendezvous")
    assert done.stdout.split() == ["agrees"] * 2, done.stderr


def test_dask_maps_an_op_over_blocks():
    pytest.importorskip("dask.distributed")
    done = python("examples/dask_blocks.py")
    assert done.stdout.split() == ["matches"], done.stderr


def test_leading_axes_align_from_the_right_and_a_broadcast_axis_stays_whole():
    resolved = Axes.parse("... _, ... _, n -> ... n").resolve("op", [(2, 3, 5), (1, 5), (7,)])
    assert resolved == Axes((("...-2", "...-1", None), (None, None), ("n",)), (("...-2", "...-1", "n"),))


@pytest.mark.parametrize("axes", ["a, a", "a -> b", "a, b -> a", "a a -> a", "a ... -> a", "a* -> a*", 0])
def test_bad_axes_are_refused(axes):
    with pytest.raises(ValueError, match="axes"):
        ct.op(times, axes=axes)


@pytest.mark.parametrize("axes", ["n -> n", "n _, n -> n", "n, n -> n _", "n, n -> n, n"])
def test_axes_that_do_not_fit_a_call_are_refused_on_one_device(axes):
    x = pytest.importorskip("jax.numpy").ones(8)
    with pytest.raises(TypeError, match=r"Op 'times'.*axes"):
        ct.op(times, axes=axes)(x, x)
