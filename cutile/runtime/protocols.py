"""Reads arrays that have no adapter, through DLPack or the CUDA Array Interface."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from cutile.runtime import array_dtypes
from cutile.runtime.adapters import Adapter, ArrayView, OnDefaultStream

_DLPACK_VERSION = (1, 3)
_DLPACK_GPU_DEVICES = (2, 13)  # CUDA and managed
_DLPACK_PINNED = 3
_INTERFACE_VERSION = 3


def offered_by(cls: type) -> bool:
    return hasattr(cls, "__dlpack__") or hasattr(cls, "__cuda_array_interface__")


def _export(array: Any, dlpack_stream: Callable[[], int]) -> tuple[object, bool]:
    """An interface that names its stream comes first, since only it lets a launch be ordered both ways."""
    if not hasattr(array, "__dlpack__"):
        return _view_of(array, _interface_of(array)), False
    try:
        interface = array.__cuda_array_interface__
        view = _view_of(array, interface)
    except Exception:  # it may work for some instances only, or lack the dtype
        return _capsule_of(array, dlpack_stream), False
    return (view if "stream" in interface else _capsule_of(array, dlpack_stream)), view.read_only


def _capsule_of(array: Any, dlpack_stream: Callable[[], int]) -> object:
    device_type, _ = array.__dlpack_device__()
    if device_type not in _DLPACK_GPU_DEVICES:
        capsule = _call_dlpack(array, None)
        return OnDefaultStream(capsule) if device_type == _DLPACK_PINNED else capsule
    stream = dlpack_stream()
    with contextlib.suppress(Exception):  # TensorFlow takes no stream; any other fault comes again below
        return _call_dlpack(array, stream)
    return OnDefaultStream(_call_dlpack(array, None))


def _call_dlpack(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:  # from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def _interface_of(array: Any) -> Any:
    try:
        return array.__cuda_array_interface__
    except AttributeError:
        if offered_by(type(array)):
            raise
    raise TypeError(
        f"kernels cannot take a {type(array).__name__}. They take arrays (with __dlpack__, __cuda_array_interface__ "
        "or a registered adapter), lists of arrays, numbers, and tuples and frozen dataclasses of those"
    )


def _view_of(array: object, interface: Any) -> ArrayView:
    if not isinstance(interface, Mapping):
        raise TypeError(f"its __cuda_array_interface__ is a {type(interface).__name__}, not a dict")
    if interface.get("mask") is not None:
        raise ValueError("it has a mask, which kernels would ignore; pass the data and the mask as two arrays")
    stream = interface.get("stream")
    if stream == 0:
        raise ValueError("its __cuda_array_interface__ has the stream 0, which that protocol forbids")
    match interface:
        case {"shape": [*shape], "typestr": str(typestr), "data": [address, read_only], "version": int(version)}:
            if not 0 <= version <= _INTERFACE_VERSION:
                raise ValueError(f"its __cuda_array_interface__ has the unknown version {version}")
            dtype = array_dtypes.of_typestr(typestr, array)
            return ArrayView(address or 0, shape, interface.get("strides"), dtype, "cuda", bool(read_only), stream)
    raise TypeError(
        f"its __cuda_array_interface__ needs a shape, a typestr, data=(address, read_only) and a version: {interface!r}"
    )


ADAPTER = Adapter(export=_export)
