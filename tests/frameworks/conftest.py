"""These tests use the GPU where the framework has one, and else the CPU."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
