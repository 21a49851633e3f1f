import pytest

from property_tests.support import target_for
from tests.executors import Emulator


@pytest.fixture
def target(run):
    return target_for("emulator-sm{}{}".format(*run.capability) if isinstance(run, Emulator) else run.name)
