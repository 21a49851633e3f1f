"""What the environment says about compiling. It is read whenever a kernel compiles."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cutile.base.options import BACKENDS
from cutile.base.switches import is_on

_LOG_TOPICS = ("CUTILEIR", "TILEIR", "CUDA", "PASSES", "LLVM")
_LONGEST_WAIT_SEC = 2e6  # `poll` counts milliseconds in an int32; a longer limit is as good as none

_open_timeouts_sec: dict[object, float] = {}
"""Those of the `compiler_timeout` blocks that are open, the latest last. Threads may leave them in any order."""


@dataclass(frozen=True)
class Settings:
    backend: str
    cache_directory: Path | None
    cache_limit_bytes: int
    timeout_sec: float | None
    logs: frozenset[str]
    bytecode_dump_directory: Path | None
    tileir_dump_directory: Path | None
    crash_dump: bool
    debug_build: bool
    blocks_per_sm: int = 0
    """Those of the launch that compiles, if one does. A back end may leave out code that only smaller grids run."""


def current() -> Settings:
    return Settings(
        backend=_backend(),
        cache_directory=_cache_directory(),
        cache_limit_bytes=_cache_limit_bytes(),
        timeout_sec=_timeout_sec(),
        logs=_logs(),
        bytecode_dump_directory=_directory("CUDA_TILE_DUMP_BYTECODE"),
        tileir_dump_directory=_directory("CUDA_TILE_DUMP_TILEIR"),
        crash_dump=is_on("CUDA_TILE_ENABLE_CRASH_DUMP"),
        debug_build=is_on("EXPERIMENTAL_CUDA_TILE_DEBUG_BUILD"),
    )


@contextlib.contextmanager
def compiler_timeout(timeout_sec: float) -> Iterator[None]:
    """Limits each run of NVRTC, tileiras or LLVM, on every thread, until the `with` block ends."""
    if not timeout_sec > 0:
        raise ValueError(f"timeout_sec must be positive, got {timeout_sec!r}")
    _open_timeouts_sec[block := object()] = timeout_sec
    try:
        yield
    finally:
        del _open_timeouts_sec[block]


def _backend() -> str:
    backend = os.environ.get("CUTILE_BACKEND") or BACKENDS[0]
    if backend not in BACKENDS:
        raise ValueError(f"CUTILE_BACKEND must be one of {BACKENDS}, got {backend!r}")
    return backend


def _cache_directory() -> Path | None:
    given = os.environ.get("CUDA_TILE_CACHE_DIR")
    if given is None:
        return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cutile-python")
    return None if given.strip().lower() in ("", "0", "off", "none") else Path(given)


def _cache_limit_bytes() -> int:
    given = os.environ.get("CUDA_TILE_CACHE_SIZE") or str(2**31)
    if not given.strip().isdecimal():
        raise ValueError(f"CUDA_TILE_CACHE_SIZE must be a number of bytes, got {given!r}")
    return int(given)


def _timeout_sec() -> float | None:
    if limits_sec := list(_open_timeouts_sec.values()):
        return limits_sec[-1] if limits_sec[-1] < _LONGEST_WAIT_SEC else None
    if not (given := os.environ.get("CUDA_TILE_COMPILER_TIMEOUT_SEC")):
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(given) < math.inf:
            return float(given) if float(given) < _LONGEST_WAIT_SEC else None
    raise ValueError(f"CUDA_TILE_COMPILER_TIMEOUT_SEC must be a positive number, got {given!r}")


def _logs() -> frozenset[str]:
    topics = frozenset(word.strip().upper() for word in os.environ.get("CUDA_TILE_LOGS", "").split(",")) - {""}
    if unknown := topics.difference(_LOG_TOPICS):
        raise RuntimeError(f"CUDA_TILE_LOGS takes {', '.join(_LOG_TOPICS)}, but not {', '.join(sorted(unknown))}")
    return topics


def _directory(variable: str) -> Path | None:
    return Path(given) if (given := os.environ.get(variable)) else None
