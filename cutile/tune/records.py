"""What tuning found, on disk: a JSON file for each kernel, shape key and device.

A file is written under another name and then renamed, so processes that tune at once need no lock.

A question names its kernel's program by a digest of the IR's text, which any release may change. So a file of another
release answers a question that differs only in that digest. It gives its times, and its winner is checked again.
Version 1 is version 2 without "release" and "checked".
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import importlib
import json
import logging
import os
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cutile.compiler import settings

_FORMAT_VERSION = 2
_MOST_LAUNCHES = 256  # whose checks a file keeps
_CORRUPTION = OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError

_log = logging.getLogger("cutile")


@dataclass
class Record:
    """Configurations go by their text in `question["configs"]`."""

    question: Mapping[str, Any]
    winner: str = ""
    """The fastest that passed the first check. It is empty until they have been timed."""
    winner_program: str = ""
    """Its digest, and those of the others in `checked`, unless they are another release's."""
    mean_us: dict[str, float] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    checked: dict[str, str] = field(default_factory=dict)
    """The configuration for each launch that has been checked."""

    def ranking(self) -> list[str]:
        """Those that were timed: the winner, and then the fastest first."""
        timed = self.mean_us | {self.winner: -1.0} if self.winner else {}
        return sorted(timed, key=timed.__getitem__)


def load(question: Mapping[str, Any]) -> Record:
    """An empty record if the kernel must be timed."""
    if (file := _file_for(question)) is None:
        return Record(question)
    try:
        return _parse(json.loads(file.read_bytes()), question)
    except (FileNotFoundError, NotADirectoryError):
        return _of_another_release(question, file.parent)
    except _CORRUPTION as error:
        message = f"The tuning file {file} is corrupt or unreadable ({error!r}), so the kernel is tuned again"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return Record(question)


def store(record: Record) -> None:
    if (file := _file_for(record.question)) is None:
        return
    content = {
        "cutile_tuning": _FORMAT_VERSION,
        "release": _release(),
        **{name: getattr(record, name) for name in ("winner", "winner_program", "mean_us", "dropped")},
        "checked": dict(list(record.checked.items())[-_MOST_LAUNCHES:]),
        "question": record.question,
    }
    draft = file.with_name(f"draft-{uuid.uuid4().hex}")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(json.dumps(content, indent=2) + "\n")
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        _log.warning("The result of tuning cannot be stored, so each process will tune again: %s", error)


def _parse(content: Mapping[str, Any], question: Mapping[str, Any]) -> Record:
    if content["cutile_tuning"] not in (1, _FORMAT_VERSION):
        raise ValueError("its version is unknown")
    if {**content["question"], "program": ""} != {**question, "program": ""}:
        raise ValueError("it answers another question")
    mean_us = {config: float(us) for config, us in content["mean_us"].items()}
    record = Record(question, content["winner"], "", mean_us, dict(content["dropped"]))
    if content.get("release") == _release():
        record.winner_program, record.checked = content["winner_program"], dict(content["checked"])
    if not {record.winner, *mean_us, *record.checked.values()} <= set(question["configs"]):
        raise ValueError("it names an unknown configuration")
    return record


def _of_another_release(question: Mapping[str, Any], directory: Path) -> Record:
    """Of several, which were for other layouts or an edited kernel: one with the same digest, or else the newest."""
    found = []
    for file in directory.glob(f"{glob.escape(question['kernel'])}-*.json"):
        with contextlib.suppress(*_CORRUPTION):
            content = json.loads(file.read_bytes())
            if content.get("release") != _release():
                is_exact = content["question"]["program"] == question["program"]
                found.append(((is_exact, file.stat().st_mtime), _parse(content, question)))
    return max(found, key=lambda each: each[0])[1] if found else Record(question)


def _file_for(question: Mapping[str, Any]) -> Path | None:
    cache, given = settings.current().cache_directory, os.environ.get("CUTILE_TUNING_DIR")
    directory = Path(given) if given else cache and cache / "tuning"
    digest = hashlib.sha256(json.dumps([_FORMAT_VERSION, question]).encode()).hexdigest()[:16]
    return directory and directory / f"{question['kernel']}-{digest}.json"


def _release() -> str:
    return str(importlib.import_module("cutile").__version__)
