import pytest

from cutile.tune import benches, contest


@pytest.fixture(autouse=True)
def tuning_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTILE_TUNING_DIR", str(tmp_path / "tuning"))
    return tmp_path / "tuning"


@pytest.fixture(params=["cpu", "emulator"])
def place(request):
    return request.getfixturevalue("on_gpu") if request.param == "emulator" else lambda host: host


@pytest.fixture(autouse=True)
def _short_timings(monkeypatch):
    monkeypatch.setattr(contest, "BRISK", contest.BRISK._replace(samples=5))


def _spy_on(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(None) or original(*arguments))
    return calls


@pytest.fixture
def tunings(monkeypatch):
    """Has an item for each time that configurations were timed."""
    return _spy_on(monkeypatch, contest.Contest, "time")


@pytest.fixture
def checks(monkeypatch):
    """Has an item for each time that configurations were run, to check them and perhaps to time them."""
    return _spy_on(monkeypatch, benches, "bench_for")
