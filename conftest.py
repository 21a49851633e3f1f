"""A test of kernel behaviour takes the `run` fixture, and so runs on every executor (see tests/executors.py)."""

import contextlib
import os
import re

import pytest

from cutile.backends.tileir import assembler
from tests import executors
from tests.device_arrays import span_of
from tests.emulator.driver import emulated_gpus
from tests.runtime.support import Interface

os.environ["CUTILE_VERIFY_IR"] = "1"


def pytest_addoption(parser):
    parser.addoption("--executors", help="comma-separated; by default, cpu and then gpu or emulator")
    parser.addoption("--with-nvrtc", action="store_true", help="NVRTC must accept what the emulator runs, too")


def pytest_configure(config):
    config.addinivalue_line("markers", "also_emulate(*names): more architectures for the emulator, such as 'sm80'")
    config.addinivalue_line("markers", "alone: needs the GPU to itself, so `make gpu-check` runs it last")


def _chosen_executors(config):
    names = config.getoption("executors")
    return names.split(",") if names else executors.available()


def pytest_generate_tests(metafunc):
    names = _chosen_executors(metafunc.config)
    if "emulator" in names:
        markers = metafunc.definition.iter_markers("also_emulate")
        names += [f"emulator-{architecture}" for marker in markers for architecture in marker.args]
    if "run" in metafunc.fixturenames:
        metafunc.parametrize("run", names, indirect=True)
    if "run_cuda" in metafunc.fixturenames:
        metafunc.parametrize(
            "run_cuda", [name for name in names if name not in ("cpu", "interpreter", "tileir")], indirect=True
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """NVIDIA's assembler is optional, so a test that fails for want of it is skipped."""
    report = yield
    missing = re.search(r"(tileir\w+) was not found in the nvidia-cuda-tileiras", report.longreprtext)
    if report.failed and missing and not assembler.is_installed(missing[1]):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], f"needs {missing[1]}")
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_disk_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_TILE_CACHE_DIR", str(tmp_path_factory.mktemp("disk_cache")))
        yield


def _executor(request, name):
    return executors.named(name, request.config.getoption("with_nvrtc"))


@pytest.fixture
def run(request):
    """`run(kernel, grid, *args)` launches on NumPy arrays, which hold the results when it returns."""
    return _executor(request, request.param)


@pytest.fixture
def run_cuda(request):
    """Like `run`, but only where the CUDA back end's code runs."""
    return _executor(request, request.param)


@pytest.fixture
def emulator(request):
    """The sm_90 emulator, for tests of faults and traffic."""
    if executors.HAS_GPU and "emulator" not in _chosen_executors(request.config):
        pytest.skip("a process cannot have both the real driver and the stand-in: pass --executors emulator")
    return _executor(request, "emulator")


@pytest.fixture
def stand_in_driver(emulator):
    """The emulator's `Driver`, for tests that launch by themselves."""
    with emulated_gpus() as driver:
        yield driver


@pytest.fixture
def on_gpu(stand_in_driver):
    """`on_gpu(host)` makes a NumPy array's memory an emulated GPU's until the test ends, and gives its `Interface`."""
    declared = []  # were one freed, a new host array might take its address
    with contextlib.ExitStack() as stack:

        def declare(host, device=0, kind="device", **entries):
            stack.enter_context(stand_in_driver.memory(*span_of(host), device, kind))
            declared.append(host)
            return Interface(host, **entries)

        yield declare
