"""Each model of a primitive does what an H100 was recorded to do (see record.py)."""

import numpy as np
import pytest

from tests.emulator.probes import PROBES
from tests.emulator.record import FORMAT_VERSION, RECORDING


@pytest.mark.parametrize("name", PROBES)
def test_the_model_matches_the_hardware(emulator, name):
    with np.load(RECORDING) as recorded:
        assert recorded["format_version"] == FORMAT_VERSION
        np.testing.assert_array_equal(PROBES[name].observe(emulator), recorded[name])
