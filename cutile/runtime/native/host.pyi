from collections.abc import Sequence

from cutile.base.recipe import HostRecipe

SERVICES: dict[str, int]
RUN_ADDRESS: int

class Program:
    def __init__(self, entry_address: int, recipe: HostRecipe) -> None: ...
    @property
    def address(self) -> int: ...
    def run(self, grid: Sequence[int], words: bytes, hears_signals: bool) -> bytes | None: ...

def count_threads() -> int: ...
