"""Tests of the real frameworks on a real GPU. Each framework that is missing skips its own cases."""

import os

import pytest

from tests.gpu import frameworks

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(params=frameworks.ALL)
def framework(request):
    return frameworks.named(request.param)


@pytest.fixture(params=frameworks.WRITABLE)
def writable(request):
    return frameworks.named(request.param)


@pytest.fixture
def cupy():
    return frameworks.named("cupy").library


@pytest.fixture
def jax():
    return frameworks.named("jax").library


@pytest.fixture
def torch():
    return frameworks.named("torch").library
