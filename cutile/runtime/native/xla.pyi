from collections.abc import Callable, Sequence

CPU_HANDLER: object
GPU_HANDLER: object
EXPORTED_CPU_HANDLER: object
EXPORTED_GPU_HANDLER: object

def set_planner(
    planner: Callable[[bytes, Sequence[tuple[int, ...]], Sequence[tuple[int, ...]], bool], bytes],
) -> None: ...
