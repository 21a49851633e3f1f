"""Hypothesis makes views for each protocol, and descriptions of arrays that are broken."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_array_equal

import cutile as ct
from tests.device_arrays import DeviceArray
from tests.runtime.support import DLPack, Interface, LegacyDLPack, copy, floats, grid_over, launch_copy

DTYPES = st.sampled_from([np.uint8, np.float16, np.int32, np.float64])


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@st.composite
def views(draw, shape, may_broadcast):
    """The shape of an array, and a function that takes from it a view of `shape`."""
    axes = draw(st.permutations(range(len(shape))))
    whole, slices = [], []
    for extent in (shape[axis] for axis in axes):
        extent = min(extent, 1) if may_broadcast and draw(st.integers(0, 5)) == 5 else extent
        step, before, after = (
            draw(st.sampled_from([1, 1, 1, -1, 2, -3])),
            draw(st.integers(0, 3)),
            draw(st.integers(0, 3)),
        )
        whole.append(before + extent * abs(step) + after)
        slices.append((slice(before, before + extent * abs(step)), slice(None, None, step)))

    def take(array):
        view = array[1, ...][(*(span for span, _ in slices), ...)][(*(step for _, step in slices), ...)]
        view = view.transpose(np.argsort(axes))
        return view if view.shape == shape else np.lib.stride_tricks.as_strided(view, shape, broadcast_strides(view))

    def broadcast_strides(view):
        return np.broadcast_to(view, shape).strides

    return (3, *whole), take


def check_a_copy(data, copy_views):
    """The result is NumPy's, and no byte around the target changes."""
    shape, dtype = data.draw(array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=17)), data.draw(DTYPES)
    (source_shape, source), (target_shape, target) = (data.draw(views(shape, is_read)) for is_read in (True, False))
    random = np.random.default_rng(0)
    x, out = random.integers(1, 100, source_shape).astype(dtype), random.integers(100, 200, target_shape).astype(dtype)
    expected = out.copy()
    target(expected)[...] = source(x)
    copy_views(source(x), target(out))
    assert_array_equal(out, expected)


@pytest.mark.parametrize("present", [np.asarray, DLPack, LegacyDLPack])
@examples(60)
@given(st.data())
def test_views_on_the_host(present, data):
    check_a_copy(data, lambda source, target: launch_copy(present(source), present(target)))


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
@examples(12)
@given(st.data())
def test_views_on_a_device(run_cuda, protocol, data):
    def launch(stream, grid, kernel, arrays):
        real_launch(stream, grid, kernel, tuple(Interface(array.like, array.address) for array in arrays))

    real_launch = ct.launch
    with pytest.MonkeyPatch.context() as patch:
        if protocol == "interface":
            patch.setattr(ct, "launch", launch)
        check_a_copy(data, lambda source, target: run_cuda(copy, grid_over(target), source, target))


WORDS = st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 40)
JUNK = st.recursive(
    st.none() | st.booleans() | WORDS | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=2),
    lambda items: st.lists(items, max_size=3) | st.tuples(items, items),
    max_leaves=4,
)
TYPESTRS = st.from_regex(r"[<>|=][a-zA-Z?][0-9]{0,2}", fullmatch=True)
AXES = st.lists(WORDS, max_size=40)


def check_is_refused_or_sound(array):
    """Whatever is accepted must be a view that a kernel could walk without wrapping around."""
    try:
        ct.launch(None, 0, takes_anything, (array,))
    except (TypeError, ValueError, OverflowError) as error:
        assert str(error).startswith("Argument 'array' of kernel 'takes_anything'")
        return
    view = ct.describe(array)
    assert all(extent >= 0 for extent in view.shape)
    if all(view.shape):
        reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides, strict=True)]
        element_bytes = view.dtype.bitwidth / 8
        assert view.address % max(1, int(element_bytes)) == 0
        assert view.address + element_bytes * sum(reach for reach in reaches if reach < 0) >= 0
        assert view.address + element_bytes * sum(reach for reach in reaches if reach > 0) <= 2**64


@ct.kernel
def takes_anything(array):
    pass


@examples(300)
@given(
    st.dictionaries(
        st.sampled_from(["shape", "strides", "typestr", "data", "version", "mask", "stream"]),
        JUNK | AXES | TYPESTRS | st.tuples(WORDS, st.booleans()),
        min_size=1,
        max_size=2,
    ),
    st.sampled_from([None, None, None, "shape", "typestr", "data", "version"]),
)
def test_malformed_interfaces(on_gpu, entries, missing):
    array = on_gpu(floats(4, 4), kind="pinned", **entries)
    array.__cuda_array_interface__.pop(missing, None)
    check_is_refused_or_sound(array)


BYTES = st.integers(0, 20) | st.sampled_from([32, 64, 128, 255])
FIELDS = {
    "version": st.tuples(st.integers(0, 3), st.integers(0, 9)),
    "flags": st.integers(0, 15),
    "data": st.integers(0, 2**64 - 1),
    "device": st.tuples(st.sampled_from([-1, 0, 1, 3, 4, 99]), st.integers(-1, 1)),
    "ndim": st.sampled_from([-(2**31), -1, 0, 1, 33, 2**31 - 1]),  # no reader can tell that a shape is too short
    "code": BYTES,
    "bits": BYTES,
    "lanes": st.sampled_from([0, 2, 3, 65535]),
    "shape": st.none(),
    "strides": st.none(),
    "byte_offset": st.integers(0, 2**64 - 1),
}


@examples(300)
@given(
    st.lists(st.one_of(st.tuples(st.just(name), values) for name, values in FIELDS.items()), max_size=3).map(dict),
    st.none() | st.lists(WORDS, min_size=4, max_size=4),
)
def test_malformed_capsules(fields, extents_and_strides):
    x = floats(4, 4)
    array = DeviceArray(x, x.ctypes.data).with_fields(**{"device": (1, 0)} | fields)
    if extents_and_strides:
        array._layout.flat = extents_and_strides
    check_is_refused_or_sound(array)
