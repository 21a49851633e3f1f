"""A derivative is several kernels, and the emulator takes seconds to compile each."""

import pytest

from tests import executors
from tests.autodiff.support import reseed


def pytest_generate_tests(metafunc):
    if "run_natively" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("executors")
        names = chosen.split(",") if chosen else [name for name in executors.available() if name != "emulator"]
        metafunc.parametrize("run_natively", names, indirect=True)


@pytest.fixture(autouse=True)
def _same_inputs_in_any_order():
    reseed()


@pytest.fixture
def run_natively(request):
    """Like `run`, but on the emulator only if `--executors` names it."""
    return executors.named(request.param)
