"""Binaries on disk, one file each, shared between processes.

A file is a magic line with the format's version, the SHA-256 of the key and the binary, and the binary. It is
written under another name and then renamed, so a reader sees all of it or none. Its modification time is its
last use. Nothing here raises: whatever goes wrong costs a compilation.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

_HEADER = b"cutile binary 1\n"
_SUFFIX = ".cutile"  # NVIDIA's package keeps its own files in the same directory; only these are ever deleted

_log = logging.getLogger("cutile")


def fetch_or_build(
    directory: Path | None, limit_bytes: int, ingredients: Iterable[str | bytes], build: Callable[[], bytes]
) -> bytes:
    """`ingredients` is everything that shapes the binary."""
    if directory is None:
        return build()
    parts = (part.encode() if isinstance(part, str) else part for part in (_HEADER, *ingredients))
    key = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
    file = directory / (key + _SUFFIX)
    binary = _read(file)
    if binary is None:
        binary = build()
        try:
            _write(file, binary)
            _trim(directory, limit_bytes)
        except OSError as error:
            _log.info("The disk cache cannot be written: %s", error)
    return binary


def _preamble(file: Path, binary: bytes) -> bytes:
    return _HEADER + hashlib.sha256(file.name.encode() + binary).digest()


def _read(file: Path) -> bytes | None:
    try:
        content = file.read_bytes()
    except OSError:
        return None
    binary = content[len(_preamble(file, b"")) :]
    if content != _preamble(file, binary) + binary:
        _log.info("%s is corrupt, and will be replaced", file)
        return None
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(file)
    return binary


def _write(file: Path, binary: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"draft-{uuid.uuid4().hex}{_SUFFIX}")  # one left by a killed process is trimmed in time
    try:
        draft.write_bytes(_preamble(file, binary) + binary)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _trim(directory: Path, limit_bytes: int) -> None:
    """Deletes the least recently used files. Other processes may be doing the same."""
    entries = []
    with os.scandir(directory) as listing:
        for entry in listing:
            if entry.name.endswith(_SUFFIX):
                with contextlib.suppress(FileNotFoundError):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    excess_bytes = sum(size for _, size, _ in entries) - limit_bytes
    for _, size, path in sorted(entries):
        if excess_bytes <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess_bytes -= size
