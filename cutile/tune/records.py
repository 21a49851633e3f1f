"""Winners on disk: a JSON file for each kernel, shape key and device.

A file is written under another name and then renamed, so processes that tune at once need no lock.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cutile.compiler import settings

_FORMAT_VERSION = 1

_log = logging.getLogger("cutile")


class Record:
    """The file for one question. `question` is plain data, with the kernel's name under "kernel"."""

    def __init__(self, question: Mapping[str, Any]) -> None:
        self._question = json.loads(json.dumps(question))
        digest = hashlib.sha256(json.dumps([_FORMAT_VERSION, question]).encode()).hexdigest()[:16]
        directory = _directory()
        self._file = directory and directory / f"{question['kernel']}-{digest}.json"

    def winner(self) -> tuple[int, str] | None:
        """Its position among the question's "configs", and the digest of its program."""
        if self._file is None:
            return None
        try:
            content = json.loads(self._file.read_bytes())
            if content["cutile_tuning"] != _FORMAT_VERSION or content["question"] != self._question:
                raise ValueError("it answers another question")
            return self._question["configs"].index(content["winner"]), content["winner_program"]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            message = f"The tuning file {self._file} is corrupt or unreadable ({error!r}), so the kernel is tuned again"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None

    def store(self, position: int, program: str, details: Mapping[str, Any]) -> None:
        if self._file is None:
            return
        winner = {"winner": self._question["configs"][position], "winner_program": program}
        content = {"cutile_tuning": _FORMAT_VERSION, **winner, **details, "question": self._question}
        draft = self._file.with_name(f"draft-{uuid.uuid4().hex}")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_text(json.dumps(content, indent=2) + "\n")
                draft.replace(self._file)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            _log.warning("The result of tuning cannot be stored, so each process will tune again: %s", error)


def _directory() -> Path | None:
    if given := os.environ.get("CUTILE_TUNING_DIR"):
        return Path(given)
    cache = settings.current().cache_directory
    return cache and cache / "tuning"
