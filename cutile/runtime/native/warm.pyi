from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, final

from cutile.base.constraints import ArrayConstraint, ParameterConstraint
from cutile.base.guards import Guard
from cutile.base.recipe import LaunchRecipe, TensorMapRecipe
from cutile.language.annotations import Annotation

@final
class Context:
    handle: int
    ordinal: int
    capability: tuple[int, int]
    def __init__(self, handle: int, ordinal: int, capability: tuple[int, int], event: int) -> None: ...

@final
class TensorMapEncoder:
    def __init__(self, recipe: TensorMapRecipe, dtype: int, swizzle: int) -> None: ...

@final
class Function:
    handle: int
    recipe: LaunchRecipe
    def __init__(
        self,
        handle: int,
        recipe: LaunchRecipe,
        most_blocks: int,
        most_clusters: dict[int, int],
        encoders: Iterable[TensorMapEncoder],
    ) -> None: ...
    def prefer(self, other: Function, up_to_blocks: int) -> None: ...
    def launch_of(self, grid: Sequence[int]) -> tuple[int, tuple[int, int, int], int, int, int]: ...

class RevisionCheck:
    def current(self) -> int: ...
    def _arm(self, number: int, guards: Iterable[Guard]) -> None: ...

class Dispatcher:
    revision_text: str
    def __init__(self, annotations: tuple[Annotation, ...], revisions: RevisionCheck | None = None) -> None: ...
    def revision(self) -> int: ...
    def _forget_variants(self) -> None: ...
    def _constraints_for(self, kernel_args: Sequence[Any]) -> tuple[ParameterConstraint, ...]: ...
    def words_for(self, kernel_args: Sequence[Any]) -> tuple[int, ...]: ...
    def survey(self, stream: object, kernel_args: Sequence[Any]) -> tuple[int | None, bytes, bytes]: ...

class _Autotuned(Protocol):
    def choose(self, stream: object, grid: Any, kernel_args: Sequence[Any]) -> tuple[Any, Any, Any]: ...

def class_of(word: int, tile: int, least: int) -> int: ...
def read_grid(grid: int | Sequence[int]) -> tuple[int, int, int]: ...
def read_array(array: object) -> tuple[dict[str, Any], ArrayConstraint]: ...
def launch_directly(
    stream: object,
    grid: Any,
    kernel: Any,
    kernel_args: Any,
    is_dependent: bool = False,
    before_update: Callable[[Any], object] | None = None,
) -> None: ...
def launch(
    stream: object,
    grid: int | Sequence[int] | Callable[[Any], int | Sequence[int]],
    kernel: Dispatcher | _Autotuned,
    kernel_args: Sequence[Any],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None: ...
