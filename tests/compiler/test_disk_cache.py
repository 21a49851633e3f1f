import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from cutile.compiler import disk_cache

BINARY = bytes(range(250)) * 4


def was_built(directory, *ingredients, limit_bytes=2**20):
    build = mock.Mock(return_value=BINARY)
    assert disk_cache.fetch_or_build(directory, limit_bytes, ingredients, build) == BINARY
    return build.called


def test_every_ingredient_is_in_the_key(tmp_path):
    keys = [("ab", "c"), ("a", "bc"), ("ab", "c", ""), (b"\xff",)]
    assert [was_built(tmp_path / "new", *key) for key in keys * 2] == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:20],
        lambda content: content[:-1],
        lambda content: content + b"\0",
        lambda content: content[:500] + b"?" + content[501:],
        lambda content: content.replace(b"binary 1", b"binary 2"),
    ],
)
def test_a_damaged_entry_is_replaced(tmp_path, damage):
    was_built(tmp_path, "key")
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [was_built(tmp_path, "key") for _ in range(2)] == [True, False]


def test_an_entry_under_another_name_is_not_trusted(tmp_path):
    was_built(tmp_path, "first")
    was_built(tmp_path, "second")
    one, other = tmp_path.iterdir()
    one.write_bytes(other.read_bytes())
    assert was_built(tmp_path, "first") + was_built(tmp_path, "second") == 1


def test_the_least_recently_used_go_first_and_only_our_own(tmp_path):
    (tmp_path / "cache.db").write_bytes(bytes(9000))
    for key in "abc":
        was_built(tmp_path, key)
        for file in tmp_path.iterdir():
            os.utime(file, (0, file.stat().st_mtime - 60))
    was_built(tmp_path, "a")
    was_built(tmp_path, "d", limit_bytes=3500)
    assert [was_built(tmp_path, key) for key in "acdb"] == [False, False, False, True]
    assert (tmp_path / "cache.db").exists()


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    def write_a_little(path, content):
        path.write_text("part")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_a_little)
    assert was_built(tmp_path, "key")
    assert not list(tmp_path.iterdir())


def test_a_read_only_directory_still_serves(tmp_path, monkeypatch):
    """Permissions do not bind root, so the calls are made to fail."""
    was_built(tmp_path, "old")
    monkeypatch.setattr(Path, "write_bytes", mock.Mock(side_effect=PermissionError))
    monkeypatch.setattr(os, "utime", mock.Mock(side_effect=PermissionError))
    assert [was_built(tmp_path, key) for key in ("old", "new", "new")] == [False, True, True]


def test_a_directory_that_cannot_exist(tmp_path):
    (tmp_path / "file").touch()
    assert was_built(tmp_path / "file" / "cache", "key")


def test_writers_and_trimmers_side_by_side(tmp_path):
    """They share no lock, so threads race as processes do. `was_built` checks what each one got."""
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: was_built(tmp_path, str(i % 7), limit_bytes=3500), range(400)))
    was_built(tmp_path, "last", limit_bytes=3500)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 3500
