from collections.abc import Iterable, Sequence
from typing import Any, final

from cutile.base.constraints import ArrayConstraint, ParameterConstraint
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
    resident_blocks: int
    def __init__(
        self, handle: int, recipe: LaunchRecipe, resident_blocks: int, encoders: Iterable[TensorMapEncoder]
    ) -> None: ...

class Dispatcher:
    _annotations: tuple[Annotation, ...]
    def __init__(self, annotations: tuple[Annotation, ...]) -> None: ...
    def _constraints_for(self, kernel_args: Sequence[Any]) -> tuple[ParameterConstraint, ...]: ...

def read_array(array: object) -> tuple[dict[str, Any], ArrayConstraint]: ...
def launch(
    stream: object,
    grid: int | Sequence[int],
    kernel: Dispatcher,
    kernel_args: Sequence[Any],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None: ...
