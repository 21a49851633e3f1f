"""These tests use the GPU where the framework has one, and else the CPU."""

import os

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def forget_graphs():
    pytest.importorskip("torch").compiler.reset()
