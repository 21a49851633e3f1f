import contextlib

import pytest

import tests.tuning.stand_in  # noqa: F401
from tests.device_arrays import span_of
from tests.runtime.support import Interface


@pytest.fixture(autouse=True)
def tuning_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTILE_TUNING_DIR", str(tmp_path / "tuning"))
    return tmp_path / "tuning"


@pytest.fixture
def on_gpu(stand_in_driver):
    """`on_gpu(host)` makes a NumPy array's memory the emulated GPU's until the test ends."""
    declared = []
    with contextlib.ExitStack() as stack:

        def declare(host):
            stack.enter_context(stand_in_driver.memory(*span_of(host)))
            declared.append(host)
            return Interface(host)

        yield declare


@pytest.fixture(params=["cpu", "emulator"])
def place(request):
    return request.getfixturevalue("on_gpu") if request.param == "emulator" else lambda host: host
