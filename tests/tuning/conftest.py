import pytest


@pytest.fixture(autouse=True)
def tuning_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTILE_TUNING_DIR", str(tmp_path / "tuning"))
    return tmp_path / "tuning"


@pytest.fixture(params=["cpu", "emulator"])
def place(request):
    return request.getfixturevalue("on_gpu") if request.param == "emulator" else lambda host: host
