"""What cannot be differentiated is refused at its line, and only if a derivative depends on it."""

import numpy as np
import pytest

import cutile as ct
from cutile.testing.gradients import Differentiated
from tests.autodiff.support import blank, normal, on_cpu


@ct.kernel
def through_bits(x, out, counter):
    bits = ct.bitcast(ct.load(x, 0, 4), ct.int64) & -256
    ct.store(out, 0, ct.bitcast(bits, ct.float64))  # refused


@ct.kernel
def atomic_maximum(x, out, counter):
    ct.atomic_max(out, ct.arange(4), ct.load(x, ct.bid(0), 4))  # refused


@ct.kernel
def by_ticket(x, out, counter):
    place = ct.atomic_add(counter, 0, 1)  # refused
    ct.store(out, place, ct.load(x, ct.bid(0), ()))


@ct.kernel
def under_a_lock(x, out, counter):
    while ct.atomic_cas(counter, 0, 0, 1) == 1:  # refused
        pass
    ct.store(out, 0, ct.load(out, 0, 4) + ct.load(x, ct.bid(0), 4))
    ct.atomic_xchg(counter, 0, 0)


@ct.kernel
def passed_on(x, out, counter):
    earlier = ct.atomic_xchg(out, 0, ct.load(x, ct.bid(0), ()))  # refused
    ct.store(out, 1 + ct.bid(0), earlier)


@ct.kernel
def claimed(x, out, counter):
    found = ct.atomic_xchg(out, 0, 0.0, memory_order=ct.MemoryOrder.RELAXED)  # refused
    ct.store(out, 1 + ct.bid(0), found * ct.load(x, ct.bid(0), ()))


@pytest.mark.parametrize(
    "kernel", [through_bits, atomic_maximum, by_ticket, under_a_lock, passed_on, claimed], ids=lambda k: k.__name__
)
def test_both_modes_refuse_at_the_line(kernel):
    launch = Differentiated(on_cpu, kernel, 2, (normal(8), blank(4), np.zeros(1, np.int32)), [1, 2])
    with pytest.raises(ct.NotDifferentiableError, match="# refused"):
        launch.jvp({0: normal(8)})
    with pytest.raises(ct.NotDifferentiableError, match="# refused"):
        launch.vjp({1: normal(4)}, [0])


def test_what_no_derivative_depends_on_is_accepted():
    @ct.kernel
    def kernel(x, out, largest):
        tile = ct.load(x, 0, 4)
        truncated = ct.bitcast(ct.bitcast(ct.stop_gradient(tile), ct.int64) & -(1 << 52), ct.float64)
        ct.store(out, 0, ct.where(ct.bitcast(tile, ct.int64) < 0, 0, tile * truncated))
        ct.atomic_max(largest, 0, ct.max(tile))

    launch = Differentiated(on_cpu, kernel, 1, (np.float64([3, -3, 5, 1]), blank(4), blank(1)), [1, 2])
    assert launch.vjp({1: np.ones(4)}, [0])[0].tolist() == [2, 0, 4, 1]


def test_a_write_to_an_input_is_refused():
    with pytest.raises(ValueError, match="writes its input 'out'"):
        Differentiated(on_cpu, through_bits, 1, (normal(4), blank(4), 0), []).jvp({0: normal(4)})


def test_a_derivative_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"must be an array of shape \(4,\), got \(5,\)"):
        Differentiated(on_cpu, through_bits, 1, (normal(4), blank(4), 0), [1]).jvp({0: normal(5)})
