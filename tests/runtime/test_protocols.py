"""DLPack and the CUDA Array Interface, from producers that are old, odd or broken."""

import gc
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import cutile as ct
from tests.device_arrays import DeviceArray, ManagedTensor
from tests.runtime.support import DLPack, Interface, LegacyDLPack, copy, fill, floats, launch_copy

CPU = (1, 0)
READ_ONLY, COPIED = 1, 2


def capsule_of(like, **fields):
    """A host array whose capsule has no deleter, and has these fields changed."""
    return DeviceArray(like, like.ctypes.data).with_fields(**{"device": CPU} | fields)


def test_our_structs_match_the_official_header(tmp_path):
    ours = {"version": "version", "flags": "flags", "code": "dl_tensor.dtype.code", "bits": "dl_tensor.dtype.bits"}
    ours |= {name: f"dl_tensor.{name}" for name in ("data", "device", "ndim", "shape", "strides", "byte_offset")}
    ours["lanes"] = "dl_tensor.dtype.lanes"
    offsets = {
        ("DLManagedTensorVersioned", theirs): getattr(ManagedTensor, name).offset for name, theirs in ours.items()
    }
    offsets["DLPackExchangeAPI", "dltensor_from_py_object_no_sync"] = 40
    offsets["DLPackExchangeAPI", "current_work_stream"] = 48
    checks = [f"static_assert(offsetof({struct}, {field}) == {offset});" for (struct, field), offset in offsets.items()]
    header = Path(torch.__file__).parent / "include/ATen/dlpack.h"
    command = ["g++", "-std=c++17", "-fsyntax-only", "-include", header, "-xc++", "-"]
    done = subprocess.run(command, input="\n".join(checks), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_byte_offset_and_null_strides():
    x, out = floats(5, 4), floats(4, 4)
    launch_copy(capsule_of(x[:4], byte_offset=16, strides=None), out)
    assert_array_equal(out, x[1:])


def test_null_is_accepted_where_nothing_is_read():
    out = floats()
    launch_copy(capsule_of(floats(4)[3, ...], shape=None, strides=None), out)
    assert out == 3
    assert ct.describe(capsule_of(floats(0, 4), data=None)).shape == (0, 4)


@pytest.mark.parametrize("flag", [READ_ONLY, COPIED])
def test_a_flagged_capsule_is_only_read(flag):
    array, out = capsule_of(floats(8), flags=flag), np.zeros(8, np.float32)
    launch_copy(array, out)
    assert out.tolist() == list(range(8))
    with pytest.raises(ValueError, match="'target' of kernel 'fill' is read-only"):
        ct.launch(None, 1, fill, (array, 1))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": (2, 0)}, "DLPack version 2"),
        ({"data": None}, "its address is null"),
        ({"byte_offset": 2}, "not aligned"),
        ({"shape": None}, "axes but no shape"),
        ({"ndim": -1}, "-1 axes"),
        ({"ndim": 33}, "33 axes"),
        ({"device": (4, 0)}, r"DLPack device \(4, 0\)"),
        ({"code": 5, "bits": 32}, "DLPack code 5"),
        ({"lanes": 4}, "4 lanes"),
    ],
    ids=str,
)
def test_a_bad_capsule(fields, message):
    with pytest.raises((TypeError, ValueError), match=f"Argument 'source' of kernel 'copy': .*{message}"):
        launch_copy(capsule_of(floats(8), **fields), floats(8))


def test_something_other_than_a_fresh_capsule():
    class Stale(DLPack):
        def __dlpack__(self, **options):
            return self.reply

    array = Stale(floats(8))
    used = torch.ones(8).__dlpack__()
    torch.from_dlpack(used)
    for array.reply in (None, 5, used):
        with pytest.raises(TypeError, match="not an unused DLPack capsule"):
            launch_copy(array, floats(8))


@pytest.mark.parametrize("wrap", [DLPack, LegacyDLPack])
def test_the_deleter_runs_once_even_on_errors(wrap):
    """NumPy's deleter drops one reference to the array."""
    x = floats(8)
    array, references = wrap(x), sys.getrefcount(x)
    launch_copy(array, floats(8))
    for target, error in ((None, TypeError), (floats(8, 8), ct.TileTypeError)):
        with pytest.raises(error):
            ct.launch(None, 1, copy, (array, target))
    gc.collect()
    assert sys.getrefcount(x) == references


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"mask": True}, "it has a mask"),
        ({"typestr": ">f4"}, "big-endian"),
        ({"typestr": "<V1"}, "names no dtype"),
        ({"typestr": "f4"}, "byte order"),
        ({"typestr": "<U1"}, "cannot take its dtype"),
        ({"strides": (6,)}, "not a whole number of elements"),
        ({"strides": (4, 4)}, "1 extents but 2 strides"),
        ({"strides": (2**62,)}, "beyond any address space"),
        ({"shape": (-1,)}, "negative"),
        ({"data": (0, False)}, "its address is null"),
        ({"data": (0x10002, False)}, "not aligned"),
        ({"data": 0x10000}, "needs a shape, a typestr"),
        ({"version": 4}, "unknown version 4"),
        ({"stream": 0}, "the stream 0"),
    ],
    ids=str,
)
def test_a_bad_interface(entries, message):
    with pytest.raises((TypeError, ValueError), match=f"Argument 'source' of kernel 'copy': .*{message}"):
        launch_copy(Interface(floats(8), **entries), floats(8))


@pytest.mark.parametrize("error", [AttributeError, RuntimeError, KeyError])
def test_an_interface_that_raises(error):
    class Broken:
        @property
        def __cuda_array_interface__(self):
            raise error("it broke")

    with pytest.raises(ValueError, match=f"'source' of kernel 'copy': reading it raised {error.__name__}: .?it broke"):
        launch_copy(Broken(), floats(8))


def test_an_interface_that_fails_leaves_dlpack():
    class Both(DLPack):
        @property
        def __cuda_array_interface__(self):
            raise AttributeError("it is on the host")

    assert ct.describe(Both(floats(8))).device == "cpu"


def test_the_interfaces_of_old_producers():
    old = Interface(floats(0, 4), version=0, data=(None, False), shape=[0, 4], strides=[16, 4])
    assert ct.describe(old).shape == (0, 4)


def test_a_narrow_float_is_named_by_the_arrays_own_dtype():
    array = Interface(np.zeros(0, ml_dtypes.float8_e4m3fn))
    array.dtype = array.like.dtype
    assert ct.describe(array).dtype is ct.float8_e4m3fn
    assert ct.describe(Interface(np.zeros(0, ml_dtypes.bfloat16))).dtype is ct.bfloat16
