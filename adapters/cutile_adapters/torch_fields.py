"""Finds where a tensor keeps a flag, so that the warm path can see that it is clear without a call into PyTorch.

Such a call gives up the GIL and takes it again, which for each argument would show in a launch's cost. The place
of a field differs between releases, so it is found by setting the flag on a tensor and seeing which word changes.
"""

import contextlib
import ctypes
import threading
from collections.abc import Callable

import torch

from cutile.runtime.adapters import Field

_WORD_BYTES = 8
_IMPL_WORDS = 23  # a `TensorImpl` of 2.10; that of 2.13 has 22, which an allocator rounds up to as many


def field_set_by(set_flag: Callable[[torch.Tensor], object]) -> Field | None:
    """The bits that `set_flag` turns on in a new tensor. None if that is not clear, and then the flag is asked for."""
    found: list[Field | None] = [None]
    # No mode, transform or tracer is at work on a new thread.
    thread = threading.Thread(target=lambda: found.append(_find(set_flag)))
    with contextlib.suppress(RuntimeError):  # none starts while the interpreter shuts down
        thread.start()
        thread.join()
    return found[-1]


def _find(set_flag: Callable[[torch.Tensor], object]) -> Field | None:
    tensor = torch.empty(1, dtype=torch.float32, device="cpu")
    impl = tensor._cdata
    before = _words_at(impl, _IMPL_WORDS)
    set_flag(tensor)
    pairs = enumerate(zip(before, _words_at(impl, _IMPL_WORDS), strict=True))
    changes = [(word, old, new) for word, (old, new) in pairs if old != new]
    header = _words_at(id(tensor), torch._C.TensorBase.__basicsize__ // _WORD_BYTES)
    if len(changes) != 1 or header.count(impl) != 1:
        return None
    ((word, old, new),) = changes
    if old & ~new:
        return None
    mask = new & ~old if old else 2**64 - 1  # a word that was zero may have become a pointer
    return Field(header.index(impl), word, mask)


def _words_at(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))
