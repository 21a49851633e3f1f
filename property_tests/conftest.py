import pytest

from property_tests.support import target_of


@pytest.fixture
def target(run):
    return target_of(run)
