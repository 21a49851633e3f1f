"""A test of kernel behaviour takes the `run` fixture, and so runs on every executor."""

import pytest

from tests import executors


def pytest_addoption(parser):
    parser.addoption("--executors", help="comma-separated; by default, all that this machine has")


def pytest_generate_tests(metafunc):
    if "run" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("executors")
        metafunc.parametrize("run", chosen.split(",") if chosen else executors.available(), indirect=True)


@pytest.fixture
def run(request):
    """`run(kernel, grid, *args)` launches on NumPy arrays, which hold the results when it returns."""
    return executors.named(request.param)
