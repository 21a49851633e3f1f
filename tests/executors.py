"""The places where a test's kernel can run. Each is called as `run(kernel, grid, *args)`, on NumPy arrays.

    cpu             the compiled CPU back end
    interpreter     the interpreter
    emulator        the CUDA back end's code for sm_90, on the host; also emulator-sm75, -sm80, -sm89, -sm100, -sm120
    gpu             the CUDA back end on the first GPU
    tileir          the Tile IR back end on that GPU

All but the first two have a `capability`. The emulator and the GPU also take a `RawKernel`.
"""

import contextlib
import functools
import re
from pathlib import Path

import pytest
from cuda.bindings import driver as cuda

import cutile as ct
from tests import device_arrays
from tests.device_arrays import checked
from tests.emulator.driver import DEVICES, emulated_gpus
from tests.raw_cuda import RawKernel

# Asking the driver would load it, and a process that has the real one cannot load the stand-in.
HAS_GPU = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


class Cpu:
    name = "cpu"
    capability = None

    def __call__(self, kernel, grid, *args):
        ct.launch(None, grid, kernel, args)


class Interpreter(Cpu):
    name = "interpreter"

    def __call__(self, kernel, grid, *args):
        super().__call__(interpreted(kernel), grid, *args)


class Emulator:
    name = "emulator"

    def __init__(self, capability=(9, 0), with_nvrtc=False):
        self.capability, self.with_nvrtc = capability, with_nvrtc
        self.device = [device.capability for device in DEVICES].index(capability)

    def __call__(self, kernel, grid, *args):
        with self._driver() as driver:
            self._launch(driver, kernel, grid, args)

    def traffic(self, kernel, grid, *args):
        """Launches, and counts global sectors and bank conflicts."""
        with self._driver() as driver:
            driver.traffic = []
            self._launch(driver, kernel, grid, args)
            return driver.traffic.pop()

    def _driver(self):
        return emulated_gpus(with_nvrtc=self.with_nvrtc)

    def _launch(self, driver, kernel, grid, args):
        with driver.current_device(self.device), device_arrays.in_place(driver, self.device, args) as arguments:
            _launch_on_device(self.capability, kernel, grid, arguments)


class Gpu:
    name = "gpu"

    @functools.cached_property
    def capability(self):
        checked(cuda.cuInit(0))
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        return tuple(checked(cuda.cuDeviceGetAttribute(getattr(cuda.CUdevice_attribute, name), 0)) for name in names)

    def __call__(self, kernel, grid, *args):
        with _primary_context(), device_arrays.copied(0, args) as arguments:
            _launch_on_device(self.capability, kernel, grid, arguments)


class TileIr(Gpu):
    name = "tileir"

    def __call__(self, kernel, grid, *args):
        try:
            super().__call__(on_tileir(kernel), grid, *args)
        except ct.TileUnsupportedFeatureError as error:
            if re.match(r"In Tile IR, \w+ needs sm_", error.message):  # only our back end has dtypes in software
                pytest.skip(error.message)
            raise


@functools.cache
def interpreted(kernel):
    return kernel.replace_hints(backend="interpreter")


@functools.cache
def on_tileir(kernel):
    return kernel.replace_hints(backend="tileir")


@contextlib.contextmanager
def _primary_context():
    checked(cuda.cuInit(0))
    checked(cuda.cuCtxPushCurrent(checked(cuda.cuDevicePrimaryCtxRetain(0))))
    try:
        yield
    finally:
        cuda.cuCtxPopCurrent()


def _launch_on_device(capability, kernel, grid, arguments):
    if isinstance(kernel, RawKernel):
        kernel.launch(capability, grid, arguments)
    else:
        ct.launch(0, grid, kernel, arguments)  # naming a stream sends a kernel with no arrays to the GPU too


def available():
    return ["cpu", "gpu" if HAS_GPU else "emulator"]


def named(name, with_nvrtc=False):
    if name.startswith("emulator"):
        return Emulator(divmod(int(name.partition("-sm")[2] or 90), 10), with_nvrtc)
    return {"cpu": Cpu, "interpreter": Interpreter, "gpu": Gpu, "tileir": TileIr}[name]()
