"""What a launcher must know about a binary, beyond the kernel's own parameters."""

from dataclasses import dataclass
from typing import NamedTuple

from cutile.base.dtypes import DType


@dataclass(frozen=True)
class FromParameter:
    """The value that the launch passes for one binary parameter."""

    position: int


@dataclass(frozen=True)
class TensorMapRecipe:
    """The arguments of `cuTensorMapEncodeTiled`. Axes are listed innermost first, and count elements.

    The rest is fixed: no interleave, element strides of 1, 128-byte L2 promotion and zero fill.
    """

    dtype: DType  # tfloat32 rounds on the way in; any other is copied as unsigned integers of its width
    address: FromParameter
    extents: tuple[int | FromParameter, ...]
    strides: tuple[int | FromParameter, ...]  # without the innermost, which is 1
    box: tuple[int, ...]
    swizzle_bytes: int  # 0, 32, 64 or 128


@dataclass(frozen=True)
class LaunchRecipe:
    """How to launch one entry point.

    Its parameters are the kernel's binary parameters, then one 128-byte tensor map for each recipe,
    then, if it is persistent, the three int32 extents of the logical grid.

    A persistent kernel loops over the logical blocks. It is launched on a one-dimensional grid: the
    logical block count rounded up to whole clusters, or as many clusters as the GPU holds at once
    if that is fewer. The binary itself records the cluster size.

    The last four fields only make a launch faster, and a launcher may ignore them.
    """

    symbol: str
    threads: int = 1
    shared_bytes: int = 0  # dynamic
    tensor_maps: tuple[TensorMapRecipe, ...] = ()
    persistent: bool = False
    cluster_blocks: int = 1  # above 1 only if persistent
    packed_blocks: int = 1  # the logical blocks that one thread block of a persistent kernel runs at once
    split_blocks: int = 1  # the thread blocks that a persistent kernel cuts each logical block into
    max_spread: int = 1  # each logical block may be launched as a cluster of up to this many thread blocks
    small_grid_symbol: str = ""
    """A second entry point with this recipe, which is faster if all blocks run at once. Only it is then spread."""


class TallyRecipe(NamedTuple):
    """An array that the kernel only adds to, so that each thread may add to a copy."""

    owner: int  # its tag
    is_float: bool
    updates_per_block: int  # a guess


@dataclass(frozen=True)
class HostRecipe:
    """How to run the CPU back end's code. `cutile/runtime/native/host.pyx` gives the form of its entry point."""

    symbol: str
    scratch_bytes: int  # for the tiles of each running block
    word_count: int  # of the binary parameters
    tallies: tuple[TallyRecipe, ...]
    max_waiting_blocks: int  # zero if no block ever waits for another
    synchronises: bool  # has ordered accesses, by which it may end another launch's wait
    block_ns: int  # a guess at one block's time, until a launch has measured it
