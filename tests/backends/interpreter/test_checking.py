"""Checked execution. Most tests pair a faulty kernel with the nearest sound one."""

import numpy as np
import pytest

import cutile as ct

Flag = ct.Constant[bool]


def check(kernel, blocks, *args):
    with ct.checked_execution():
        ct.launch(None, (blocks,), kernel, args)


def fault_of(kernel, blocks, *args):
    """The kind, the block on axis 0, the element, the line of source and the whole text."""
    with pytest.raises(ct.KernelFault) as caught:
        check(kernel, blocks, *args)
    fault = caught.value
    return (fault.kind, fault.block[0], fault.element), fault.loc.source_line, str(fault)


def ints(count):
    return np.arange(1, count + 1, dtype=np.int32)


@ct.kernel
def overlapping_stores(out):
    ct.scatter(out, 3 * ct.bid(0) + ct.arange(4, dtype=ct.int32)[None], ct.bid(0))


def test_the_switches(monkeypatch):
    def launch():
        ct.launch(None, (2,), overlapping_stores, (ints(8),))

    monkeypatch.delenv("CUTILE_CHECKED", raising=False)
    launch()
    monkeypatch.setenv("CUTILE_CHECKED", "1")
    with ct.checked_execution(False):
        launch()
    with pytest.raises(ct.KernelFault):
        launch()


# Races


def test_a_race_names_both_sides():
    where, line, text = fault_of(overlapping_stores, 2, ints(8))
    assert where == ("race", 1, (0, 0))
    assert "Race on index [3] of 'out'" in text and "scatter in block (0, 0, 0)" in text
    assert text.count(line) == 2


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_read_races_with_an_earlier_or_a_later_write(shift):
    @ct.kernel
    def move(source, target, shift):
        ct.scatter(target, ct.bid(0), ct.gather(source, ct.bid(0) + shift))

    x = ints(4)
    check(move, 4, x, ints(4), shift)
    check(move, 4, x, x, 0)
    assert fault_of(move, 4, x, x, shift)[0] == ("race", 1, ())


def test_views_of_other_widths_race_only_on_shared_bytes():
    @ct.kernel
    def write_both(words, bytes_, byte):
        if ct.bid(0) == 0:
            ct.scatter(words, 1, 7)
        else:
            ct.scatter(bytes_, byte, 7)

    x = ints(4)
    check(write_both, 2, x, x.view(np.uint8), 8)
    assert fault_of(write_both, 2, x, x.view(np.uint8), 7)[0] == ("race", 1, ())


@pytest.mark.parametrize(
    "release, acquire, scope, sound",
    [
        ("RELEASE", "ACQUIRE", "DEVICE", True),
        ("ACQ_REL", "ACQ_REL", "SYS", True),
        ("RELAXED", "ACQUIRE", "DEVICE", False),
        ("RELEASE", "RELAXED", "DEVICE", False),
        ("RELEASE", "ACQUIRE", "BLOCK", False),
    ],
)
def test_a_lock_needs_release_acquire_and_scope(release, acquire, scope, sound):
    @ct.kernel
    def count(lock, total):
        while ct.atomic_cas(lock, 0, 0, 1, memory_order=acquire, memory_scope=scope) != 0:
            pass
        ct.store(total, 0, ct.load(total, 0, 4) + 1)
        ct.atomic_xchg(lock, 0, 0, memory_order=release, memory_scope=scope)

    total = ints(4)
    if sound:
        check(count, 20, np.int32([0]), total)
        assert total.tolist() == [21, 22, 23, 24]
    else:
        assert fault_of(count, 20, np.int32([0]), total)[0][:2] == ("race", 1)


def test_the_last_block_sees_only_what_was_stored_before_each_release():
    @ct.kernel
    def total(done, parts, too_late: Flag):
        if not too_late:
            ct.scatter(parts, ct.bid(0), ct.bid(0))
        is_last = ct.atomic_add(done, 0, 1, memory_order="RELEASE") == ct.num_blocks(0) - 1
        if too_late:
            ct.scatter(parts, ct.bid(0), ct.bid(0))
        if is_last:
            ct.load(done, 0, (), memory_order="ACQUIRE", memory_scope="DEVICE")
            ct.scatter(done, 0, ct.sum(ct.load(parts, 0, 8)))

    done = np.int32([0])
    check(total, 8, done, ints(8), False)
    assert done[0] == 28
    assert fault_of(total, 8, np.int32([0]), ints(8), True)[0] == ("race", 7, (0,))


def test_atomics_race_only_with_weak_accesses():
    @ct.kernel
    def histogram(bins, clears: Flag):
        if clears and ct.bid(0) == 0:
            ct.store(bins, 0, ct.zeros(2, ct.int32))
        ct.atomic_add(bins, ct.arange(8, dtype=ct.int32) % 2, 1, memory_order="RELAXED")

    check(histogram, 4, ints(2), False)
    assert fault_of(histogram, 4, ints(2), True)[0] == ("race", 1, (0,))


# Padding


def lanes():
    return ct.arange(8, dtype=ct.int32)


def repeated(tile, times):
    total = ct.zeros(8, ct.int32)
    for _ in range(times):
        total = total + tile if times > 1 else total
    return total


def first_valid(a, a_valid, b, b_valid):
    return ct.where(a_valid, a, b), a_valid | b_valid


def product(tile, other):
    rows = ct.broadcast_to(tile.astype(ct.int8)[None], (8, 8))
    return ct.mma(rows, other.astype(ct.int8)[:, None], ct.zeros((8, 1), ct.int32)).reshape((8,))


# Of a tile of 8 whose last 3 elements are padding, and the count of the others.
HARMLESS = {
    "elementwise": lambda t, n: t * 2 + 100 // t,
    "masked": lambda t, n: t + ct.sum(ct.where(lanes() < n, t, 0)),
    "times an integer zero": lambda t, n: t + ct.sum(t * (lanes() < n)),
    "and false": lambda t, n: t + ct.sum((t > 0) & (lanes() < n)),
    "prefix": lambda t, n: ct.cumsum(t),
    "carried": lambda t, n: repeated(t, n),
    "piece": lambda t, n: t + ct.sum(ct.extract(t, 0, 4)),
    "bytes": lambda t, n: ct.unpack_from_bytes(ct.pack_to_bytes(t), ct.float32).astype(ct.int32),
    "skipped by a callback": lambda t, n: t + ct.reduce((t, lanes() < n), 0, first_valid, (0, False))[0],
    "product with zeros": lambda t, n: product(t, lanes() < n),
    "sum": lambda t, n: t + ct.sum(t),
    "argmax": lambda t, n: t + ct.argmax(t),
    "times a float zero": lambda t, n: t + ct.sum(t.astype(ct.float32) * (lanes() < n)).astype(ct.int32),
    "suffix": lambda t, n: ct.cumsum(t, reverse=True),
    "accumulated": lambda t, n: t + ct.max(repeated(t, n)),
    "product": lambda t, n: product(t, lanes()),
}
HARMFUL = {
    "carried": lambda t, n: ct.flip(repeated(t, n)),
    "picked and summed": lambda t, n: t + ct.sum(t + t[7]),
    "transposed": lambda t, n: t.reshape((2, 4)).transpose().reshape((8,)),
    "joined": lambda t, n: ct.cat((ct.extract(t, 1, 4), ct.extract(t, 0, 4)), 0),
    "branch": lambda t, n: t if ct.extract(t, 7, ()) > 0 else -t,
    "trip count": lambda t, n: repeated(lanes(), ct.extract(t, 6, ())),
}


def kernel_of(function, mode="UNDETERMINED"):
    @ct.kernel
    def apply(x, out):
        tile = ct.load(x, 0, 8, padding_mode=mode)
        ct.store(out, 0, function(tile, x.shape[0]))

    return apply


@pytest.mark.parametrize("case", HARMLESS)
def test_padding_that_decides_nothing(case):
    kernel, checked, plain = kernel_of(HARMLESS[case]), ints(5), ints(5)
    check(kernel, 1, ints(5), checked)
    ct.launch(None, (1,), kernel, (ints(5), plain))
    assert checked.tolist() == plain.tolist()


@pytest.mark.parametrize("case", HARMFUL)
def test_padding_that_decides_something(case):
    check(kernel_of(HARMFUL[case], "ZERO"), 1, ints(5), ints(5))
    (kind, _, element), line, _ = fault_of(kernel_of(HARMFUL[case]), 1, ints(5), ints(5))
    assert kind == "padding" and element[0] >= 5 and "ct.load(" in line


def test_padding_as_an_index():
    @ct.kernel
    def look_up(table, keys, out, counts: Flag):
        key = ct.load(keys, 0, 8)
        ct.store(out, 0, ct.gather(table, key))
        ct.scatter(table, key, 0, mask=lanes() < keys.shape[0])
        if counts:
            ct.atomic_add(table, key, 1)

    check(look_up, 1, ints(8), ints(5), ints(5), False)
    where, _, text = fault_of(look_up, 1, ints(8), ints(5), ints(5), True)
    assert where == ("padding", 0, (5,)) and "decides element (5,) of the atomic add" in text


# Bounds and other promises


@pytest.mark.parametrize(
    "access, good, bad, element, phrase",
    [
        (lambda x, i: ct.load(x, i, 4, padding_mode="ZERO"), 1, 2, (0,), "index [8], so its tile starts outside"),
        (lambda x, i: ct.load(x, i, 4, padding_mode="ZERO"), 0, -1, (0,), "index [-4], so its tile starts outside"),
        (lambda x, i: ct.load(x, ct.int64(i) << 32, 4), 0, 1, (), "Index 4294967296 exceeds int32"),
        (lambda x, i: ct.load(x, i, 4, check_bounds=False), 0, 1, (2,), "index [6], outside the shape (6,)"),
        (lambda x, i: ct.gather(x, lanes(), mask=lanes() < i, check_bounds=False), 6, 7, (6,), "check_bounds=False"),
        (lambda x, i: ct.atomic_add(x, i, 1, check_bounds=False), 0, -1, (), "atomic add of 'x' names index [-1]"),
        (lambda x, i: x.get_raw_memory().load_offset(i), 5, 1 << 30, (), "outside the memory of that argument"),
        (lambda x, i: ct.load(x.slice(0, 4, i), 0, 4, padding_mode="ZERO"), 6, 7, (2,), "outside the memory"),
        (lambda x, i: ct.extract(lanes(), i, 4), 1, 2, (), "Piece (2,) is outside"),
    ],
)
def test_out_of_range(access, good, bad, element, phrase):
    @ct.kernel
    def reach(x, out, i):
        ct.store(out, 0, ct.sum(access(x, i)))

    check(reach, 1, ints(6), ints(1), good)
    where, _, text = fault_of(reach, 1, ints(6), ints(1), bad)
    assert where == ("bounds", 0, element) and phrase in text


def test_a_list_index():
    @ct.kernel
    def clear(arrays):
        ct.scatter(arrays[ct.bid(0)], 0, 0)

    check(clear, 2, [ints(2), ints(3)[::-1]])
    assert fault_of(clear, 3, [ints(2), ints(3)])[0] == ("bounds", 2, ())


def test_a_false_assumption():
    @ct.kernel
    def assume(out):
        ct.store(out, ct.bid(0), ct.assume_divisible_by(ct.bid(0) * 8, 16))

    where, line, text = fault_of(assume, 2, ints(2))
    assert where == ("assumption", 1, ()) and "assume_divisible_by" in line
    assert "8 was assumed to be divisible by 16" in text


@pytest.mark.parametrize(
    "function, bad, kind",
    [
        (ct.floordiv, 0, "division"),
        (ct.floordiv, -1, "division"),
        (ct.mod, 0, "division"),
        (ct.cdiv, 0, "division"),
        (ct.bitwise_lshift, 32, "shift"),
        (ct.bitwise_rshift, -1, "shift"),
    ],
)
def test_undefined_integer_arithmetic(function, bad, kind):
    @ct.kernel
    def apply(x, y, out):
        result = function(ct.load(x, 0, 4), ct.load(y, 0, 4))
        ct.store(out, 0, result)

    x, y = np.full(4, -(2**31), np.int32), np.int32([1, 31, 2, bad])
    check(apply, 1, x, y, ints(3))
    where, line, _ = fault_of(apply, 1, x, y, ints(4))
    assert where == (kind, 0, (3,)) and "function(" in line
