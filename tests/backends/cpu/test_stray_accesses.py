"""A stray access on the host raises, and touches nothing. Each array is a view, so its surroundings show damage."""

import numpy as np
import pytest

import cutile as ct


@pytest.fixture(autouse=True, params=["cpu", "interpreter"])
def _on_each_back_end(request, monkeypatch):
    monkeypatch.setenv("CUTILE_BACKEND", request.param)


def fault_of(kernel, *args):
    with pytest.raises(ct.KernelFault) as caught:
        ct.launch(None, 1, kernel, args)
    assert caught.value.kind == "bounds"
    return caught.value


@pytest.mark.parametrize("index", [2, -1, 2**30])
def test_a_list_index(index):
    @ct.kernel
    def fill(xs, ys, first, i):
        ct.store((xs if first else ys)[i], 0, 1.0)

    short, long = [np.zeros(4), np.zeros(4)], [np.zeros(4) for _ in range(3)]
    assert "outside a list of 2 arrays" in fault_of(fill, short, long, True, index).message
    ct.launch(None, 1, fill, (short, long, False, 2))
    assert long[2][0] == 1


def fill_slice(x, axis: ct.Constant[int], start, stop):
    ct.store(x.slice(axis, start, stop), (0, 0), ct.ones((4, 16), ct.int32))


@pytest.mark.parametrize(
    "view, axis, start, stop, element",
    [
        (np.s_[2:4], 0, 0, 4, (2, 0)),
        (np.s_[2:4], 0, -1, 1, (0, 0)),
        (np.s_[2:4], 0, 2**26, 2**26 + 1, (0, 0)),
        (np.s_[2:6, :8], 1, 0, 16, (0, 8)),
        (np.s_[5:1:-1, 7::-1], 1, 4, 12, (0, 4)),
        (np.s_[2:2], 0, 0, 1, (0, 0)),
    ],
    ids=["past the end", "before the start", "far away", "into a gap", "reversed", "empty"],
)
def test_a_slice(view, axis, start, stop, element):
    memory = np.zeros((8, 16), np.int32)
    assert fault_of(ct.kernel(fill_slice), memory[view], axis, start, stop).element == element
    memory[view] = 0
    assert not memory.any()


def test_a_slice_of_a_view_with_gaps_may_fill_all_of_it():
    memory = np.zeros((8, 32), np.int32)
    ct.launch(None, 1, ct.kernel(fill_slice), (memory[6:2:-1, ::2], 0, 1, 4))
    assert memory[3:6, ::2].all() and memory.sum() == 48


def test_a_slice_that_reaches_too_far_is_harmless_until_an_element_there_is_touched():
    @ct.kernel
    def copy(x, out, stop):
        ct.store(out, 0, ct.load(x.slice(0, 2, stop), 0, 4))

    out = np.zeros(4)
    ct.launch(None, 1, copy, (np.arange(6.0), out, 100))
    assert out.tolist() == [2, 3, 4, 5]
    assert fault_of(copy, np.arange(5.0), out, 100).element == (3,)


ACCESSES = {
    "gather": lambda x, i: ct.gather(x, i, check_bounds=False),
    "scatter": lambda x, i: ct.scatter(x, i, 1, check_bounds=False),
    "atomic": lambda x, i: ct.atomic_add(x, i, 1, check_bounds=False),
    "raw load": lambda x, i: x.get_raw_memory().load_offset(i),
    "raw store": lambda x, i: x.get_raw_memory().store_offset(i, 1),
    "raw atomic": lambda x, i: x.get_raw_memory().atomic_add_offset(i, 1),
    "foreign": lambda x, i: ct.gather(ct.Array.from_foreign(x.foreign_pointer, (2**31 - 1,), (1,)), abs(i) + 2),
}


@pytest.mark.parametrize("name", ACCESSES)
def test_an_unchecked_index(name):
    access = ACCESSES[name]

    @ct.kernel
    def touch(x, indices, out):
        found = access(x, ct.load(indices, 0, 4))
        if found is not None:
            ct.store(out, 0, found)

    memory, out = np.zeros(24, np.int32), np.zeros(4, np.int32)
    ct.launch(None, 1, touch, (memory[8:16], np.int32([0, 1, 2, 3]), out))
    for stray in (8, -7, 2**30):
        assert fault_of(touch, memory[8:16], np.int32([0, 1, stray, 3]), out).element == (2,)
    assert not memory[:8].any() and not memory[16:].any()


def test_a_raw_store_into_the_gap_of_a_view():
    @ct.kernel
    def poke(x, offset):
        x.get_raw_memory().store_offset(offset, 1)

    memory = np.zeros(8, np.int32)
    fault_of(poke, memory[::2], 3)
    ct.launch(None, 1, poke, (memory[::-2], -4))
    assert memory.tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_an_array_that_was_chosen_at_run_time():
    @ct.kernel
    def poke(xs, i, offset):
        x = xs[0]
        for _ in range(i):
            x = xs[i]
        x.get_raw_memory().store_offset(offset, 1)

    xs = [np.zeros(2, np.int32), np.zeros(1000, np.int32)]
    ct.launch(None, 1, poke, (xs, 1, 999))
    assert xs[1][999] == 1
    fault_of(poke, xs, 0, 999)


@pytest.mark.parametrize("size", [4, 64], ids=["by elements", "as a whole"])
def test_a_load_from_a_slice_names_the_index_and_the_first_block(size):
    @ct.kernel
    def copy(x, out, stop):
        ct.store(out, ct.bid(0), ct.load(x.slice(0, 1, stop), ct.bid(0), size))

    with pytest.raises(ct.KernelFault, match=rf"load of 'x' names index \[{5 * size + 2}\]") as caught:
        ct.launch(None, 9, copy, (np.zeros(5 * size + 3), np.zeros(9 * size), 9 * size))
    assert (caught.value.block, caught.value.element) == ((5, 0, 0), (2,))
