import contextlib

import pytest

from tests.device_arrays import span_of
from tests.runtime.support import Interface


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
