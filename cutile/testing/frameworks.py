"""Presents NumPy arrays as those of another framework, with the same strides, alignment and overlaps."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from cutile.testing import values
from cutile.testing.values import Array

Launch = Callable[[Any, Any, Any, tuple[Any, ...]], object]  # as `ct.launch`


class Framework:
    """NumPy itself. A subclass says how to move bytes, and how to view them."""

    dtypes: tuple[str, ...] = values.ALL
    has_negative_strides = True

    def capability(self) -> tuple[int, int] | None:
        """Of the GPU that holds the arrays, if one does."""
        return None

    def convert(self, array: Array) -> Any:
        """A view like `array`, of a copy of all the memory that it views."""
        return self.view(self.upload(_bytes_behind(array)), array)

    def launch(self, launch: Launch, kernel: Any, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
        """Launches on copies of the NumPy arrays among the arguments, and copies back what may have changed."""
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        written = {id(owner_of(array)): _bytes_behind(array) for array in arrays if array.flags.writeable}
        copies = {key: self.upload(memory) for key, memory in written.items()}

        def present(argument: Any) -> Any:
            if not isinstance(argument, np.ndarray):
                return argument
            copy = copies.get(id(owner_of(argument)))
            return self.convert(argument) if copy is None else self.view(copy, argument)

        presented = tuple(map(present, arguments))
        launch(0, grid, kernel, presented)
        for key, memory in written.items():
            memory[:] = self.download(copies[key])

    def upload(self, memory: Array) -> Any:
        return memory.copy()

    def download(self, memory: Any) -> Any:
        return memory

    def view(self, memory: Any, like: Array) -> Any:
        view = np.ndarray(like.shape, like.dtype, memory, _offset_bytes(like), like.strides)
        view.flags.writeable = like.flags.writeable
        return view


class _CuPy(Framework):
    dtypes = values.ARITHMETIC

    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")

    def capability(self) -> tuple[int, int] | None:
        return divmod(int(self._cupy.cuda.Device().compute_capability), 10)

    def upload(self, memory: Array) -> Any:
        return self._cupy.asarray(memory)

    def download(self, memory: Any) -> Any:
        return memory.get()

    def view(self, memory: Any, like: Array) -> Any:
        flips: Any = (..., *(slice(None, None, -1 if stride < 0 else 1) for stride in like.strides))
        forward = like[flips]
        view = self._cupy.ndarray(like.shape, like.dtype, memory.data + _offset_bytes(forward), forward.strides)
        return view[flips]


class _Torch(Framework):
    has_negative_strides = False

    def __init__(self, device: str) -> None:
        self._torch, self._device = importlib.import_module("torch"), device

    def capability(self) -> tuple[int, int] | None:
        return self._torch.cuda.get_device_capability() if self._device == "cuda" else None

    def upload(self, memory: Array) -> Any:
        return self._torch.tensor(memory, device=self._device)

    def download(self, memory: Any) -> Any:
        return memory.cpu().numpy()

    def view(self, memory: Any, like: Array) -> Any:
        elements = memory.view(getattr(self._torch, like.dtype.name))
        strides = [stride // like.itemsize for stride in like.strides]
        return elements.as_strided(like.shape, strides, _offset_bytes(like) // like.itemsize)


class _Numba(Framework):
    dtypes = tuple(name for name in values.ARITHMETIC if name != "bfloat16")
    has_negative_strides = False

    def __init__(self) -> None:
        self._cuda = importlib.import_module("numba.cuda")

    def capability(self) -> tuple[int, int] | None:
        major, minor = self._cuda.get_current_device().compute_capability
        return major, minor

    def upload(self, memory: Array) -> Any:
        return self._cuda.to_device(memory)

    def download(self, memory: Any) -> Any:
        return memory.copy_to_host()

    def view(self, memory: Any, like: Array) -> Any:
        address = memory.__cuda_array_interface__["data"][0] + _offset_bytes(like)
        interface = {"shape": like.shape, "strides": like.strides, "typestr": like.dtype.str, "data": (address, False)}
        return self._cuda.from_cuda_array_interface(interface | {"version": 3}, owner=memory)


class _Jax(Framework):
    """JAX arrays are dense and immutable, so only inputs become JAX arrays. Another framework holds the rest."""

    def __init__(self, platform: str, for_outputs: Framework) -> None:
        self._jax, self._for_outputs = importlib.import_module("jax"), for_outputs
        self._device = self._jax.devices(platform)[0]
        self.dtypes = for_outputs.dtypes

    def capability(self) -> tuple[int, int] | None:
        return self._for_outputs.capability()

    def convert(self, array: Array) -> Any:
        if array.flags.writeable:
            return self._for_outputs.convert(array)
        with self._jax.enable_x64(True):
            return self._jax.device_put(array.copy(), self._device)

    def upload(self, memory: Array) -> Any:
        return self._for_outputs.upload(memory)

    def download(self, memory: Any) -> Any:
        return self._for_outputs.download(memory)

    def view(self, memory: Any, like: Array) -> Any:
        return self._for_outputs.view(memory, like)


_FRAMEWORKS: dict[str, Callable[[], Framework]] = {
    "numpy": Framework,
    "torch-cpu": lambda: _Torch("cpu"),
    "jax-cpu": lambda: _Jax("cpu", Framework()),
    "cupy": _CuPy,
    "torch": lambda: _Torch("cuda"),
    "numba": _Numba,
    "jax": lambda: _Jax("cuda", _CuPy()),
}
FRAMEWORKS = tuple(_FRAMEWORKS)


def framework_named(name: str) -> Framework:
    if name not in _FRAMEWORKS:
        raise ValueError(f"framework must be one of {', '.join(FRAMEWORKS)}; got {name!r}")
    return _FRAMEWORKS[name]()


def owner_of(array: Array) -> Array:
    """The array that holds the memory which `array` views."""
    return owner_of(array.base) if isinstance(array.base, np.ndarray) else array


def _bytes_behind(array: Array) -> Array:
    return owner_of(array).ravel("K").view(np.uint8)


def _offset_bytes(array: Array) -> int:
    return int(array.ctypes.data - owner_of(array).ctypes.data) if array.size else 0
