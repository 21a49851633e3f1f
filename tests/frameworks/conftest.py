"""These tests use the GPU where the framework has one, and else the CPU."""

import os

import tests.tuning.stand_in  # noqa: F401

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
