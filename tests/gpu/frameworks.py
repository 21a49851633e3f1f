"""One face for the arrays and streams of each GPU framework."""

import contextlib
import functools

import numpy as np
import pytest

from tests.executors import HAS_GPU

WRITABLE = ("cupy", "numba", "torch")
ALL = (*WRITABLE, "jax")


def _as_integers(host):
    """Few frameworks can copy a narrow float from NumPy, but each can view integers as one."""
    return host.view(f"i{host.itemsize}")


class Cupy:
    def __init__(self):
        self.library = pytest.importorskip("cupy")

    def array(self, host):
        return self.library.ndarray(host.shape, host.dtype, self.library.asarray(_as_integers(host)).data)

    def host(self, array):
        self.library.cuda.runtime.deviceSynchronize()
        return array.get()

    def new_stream(self):
        return self.library.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def array_on(self, stream, host):
        with stream:
            yield self.array(host)


class Numba:
    def __init__(self):
        pytest.importorskip("numba_cuda")
        self.library = pytest.importorskip("numba.cuda")

    def array(self, host):
        return self.library.to_device(_as_integers(host)).view(host.dtype)

    def host(self, array):
        self.library.synchronize()
        return array.copy_to_host()

    def new_stream(self):
        return self.library.stream()

    @contextlib.contextmanager
    def array_on(self, stream, host):
        yield self.library.to_device(host, stream=stream)


class Torch:
    def __init__(self):
        self.library = pytest.importorskip("torch")
        if not self.library.cuda.is_available():
            pytest.skip("this is a CPU build of PyTorch")

    def array(self, host):
        return self.library.tensor(_as_integers(host), device="cuda").view(getattr(self.library, host.dtype.name))

    def host(self, array):
        self.library.cuda.synchronize()
        return array.detach().cpu().numpy()

    def new_stream(self):
        return self.library.cuda.Stream()

    @contextlib.contextmanager
    def array_on(self, stream, host):
        with self.library.cuda.stream(stream):
            yield self.array(host)


class Jax:
    def __init__(self):
        self.library = pytest.importorskip("jax")
        if self.library.default_backend() != "gpu":
            pytest.skip("this is a CPU build of JAX")

    def array(self, host):
        return self.library.device_put(host)

    def host(self, array):
        return np.asarray(array)


@functools.cache
def named(name):
    if not HAS_GPU:
        pytest.skip("there is no GPU")
    return {"cupy": Cupy, "jax": Jax, "numba": Numba, "torch": Torch}[name]()
