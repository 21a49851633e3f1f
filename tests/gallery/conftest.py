import pytest

import cutile as ct


@pytest.fixture(autouse=True)
def _checked():
    """People copy these kernels, so none may race or rely on undetermined padding."""
    with ct.checked_execution():
        yield
