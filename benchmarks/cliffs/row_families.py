"""The variants without products. Each moves about `MOVED_BYTES`, in at least 16 blocks."""

import math

import torch
import torch.nn.functional as F

from benchmarks.case import SMS, Case, bf16, big, f16, f32, f64, moving, randn, zeros
from benchmarks.cliffs.family import family
from benchmarks.implementations import load_kernels
from cutile import cdiv, next_power_of_2

kernels = load_kernels("benchmarks.cliffs.row_kernels")

MOVED_BYTES = 128 << 20
MOST_TILE_ELEMS = 1 << 16
ACCESS = kernels.ACCESSES
FLOATS = bf16, f32, f16
TILES = (1, 32), (1, 128), (1, 1024), (1, 8192), (4, 256), (8, 8), (16, 64), (32, 32), (64, 16), (128, 128), (256, 256)
CHUNKS = (1, 64), (1, 256), (1, 1024), (1, 4096), (1, 32768), (4, 512), (16, 64), (32, 256), (8, 4096)
ROW_LENGTHS = 24, 32, 96, 128, 250, 768, 1024, 4001, 4096, 10000, 16384, 50257, 65536


def matrix(columns, dtype, passes=2):
    """As many rows as move `MOVED_BYTES`, if the matrix or its like crosses the bus `passes` times."""
    return randn(big(height(columns, dtype, passes)), columns, dtype=dtype)


def height(columns, dtype, passes):
    return cdiv(MOVED_BYTES, passes * columns * dtype.itemsize)


def variant(kernel, blocks, args, out, answer, work=None):
    launch = kernel, blocks if isinstance(blocks, tuple) else (blocks,), args
    return Case(work or moving(*filter(torch.is_tensor, args)), [out], answer, [launch])


def whole_rows_fit(choice):
    return choice.rows * next_power_of_2(choice.columns) <= MOST_TILE_ELEMS


def chunks_fit(choice, passes):
    rows, columns = choice.tile
    return columns < 2 * choice.columns and height(choice.columns, choice.dtype, passes) >= 16 * rows


@family(
    tile=(32, 128, 512, 1024, 4096, 16384, 65536),
    access=ACCESS,
    persistent=(False, True),
    offset=(0, 1),
    dtype=(*FLOATS, torch.int8, f64),
)
def add(tile, access, persistent, offset, dtype):
    x, y, out = (matrix(1024, dtype, 3).view(-1)[offset:] for _ in range(3))
    args = x, y, out, tile, ACCESS[access], persistent
    return variant(kernels.add, 4 * SMS if persistent else cdiv(len(x), tile), args, out, lambda: x + y)


@family(
    lambda c: c.tile[1] < 2 * c.columns,
    tile=TILES,
    columns=(96, 768, 4001, 4096, 50257),
    access=ACCESS,
    grid_axes=(1, 2),
    dtype=FLOATS,
)
def bias_relu(tile, columns, access, grid_axes, dtype):
    x, bias, out = matrix(columns, dtype), randn(1, columns, dtype=f32), matrix(columns, dtype)
    tiles, args = tuple(map(cdiv, x.shape, tile)), (x, bias, out, *tile, ACCESS[access], grid_axes)
    return variant(
        kernels.bias_relu, tiles if grid_axes == 2 else math.prod(tiles), args, out, lambda: (x + bias).relu()
    )


@family(
    lambda c: min(c.tile) >= 8 and c.tile[1] < 2 * c.columns,
    tile=(*TILES, (16, 16), (64, 64), (32, 128)),
    columns=(64, 4001, 4096),
    access=ACCESS,
    dtype=(bf16, f32, torch.int8),
)
def transpose(tile, columns, access, dtype):
    x = matrix(columns, dtype)
    out, blocks = zeros(*x.T.shape, dtype=dtype), math.prod(map(cdiv, x.shape, tile))
    return variant(kernels.transpose, blocks, (x, out, *tile, ACCESS[access]), out, lambda: x.T)


@family(rows=(1, 4, 32, 128), heads=(3, 16), size=(32, 64, 80, 256), dtype=(bf16, f32))
def swap_axes(rows, heads, size, dtype):
    x = matrix(heads * size, dtype).view(-1, heads, size)
    out = zeros(heads, len(x), size, dtype=dtype)
    args = x, out, rows, next_power_of_2(size)
    return variant(kernels.swap_axes, (cdiv(len(x), rows), heads), args, out, lambda: x.transpose(0, 1))


@family(whole_rows_fit, columns=ROW_LENGTHS, rows=(1, 4, 32), access=ACCESS, persistent=(False, True), dtype=FLOATS)
def softmax(columns, rows, access, persistent, dtype):
    x, out = matrix(columns, dtype), matrix(columns, dtype)
    args = x, out, rows, next_power_of_2(columns), ACCESS[access], persistent
    return variant(kernels.softmax, 2 * SMS if persistent else cdiv(len(x), rows), args, out, lambda: x.softmax(1))


@family(whole_rows_fit, columns=ROW_LENGTHS, rows=(1, 4, 32), access=ACCESS, dtype=FLOATS)
def row_maxima(columns, rows, access, dtype):
    x = matrix(columns, dtype, 1)
    out = zeros(len(x), 1, dtype=dtype)
    args = x, out, rows, next_power_of_2(columns), ACCESS[access]
    return variant(kernels.row_maxima, cdiv(len(x), rows), args, out, lambda: x.amax(1))


@family(
    lambda choice: chunks_fit(choice, 1),
    columns=(256, 4001, 4096, 50257, 262144, 1000000),
    tile=CHUNKS,
    access=ACCESS,
    reduce=("inside", "after"),
    dtype=(bf16, f32),
)
def row_squares(columns, tile, access, reduce, dtype):
    x = matrix(columns, dtype, 1)
    out = zeros(len(x), 1, dtype=f32)
    args = x, out, *tile, ACCESS[access], reduce == "inside"
    return variant(kernels.row_squares, cdiv(len(x), tile[0]), args, out, lambda: x.float().square().sum(1))


@family(
    lambda choice: chunks_fit(choice, 2),
    columns=(768, 4001, 5120, 16384),
    tile=CHUNKS,
    access=ACCESS,
    reduce=("inside", "after"),
    dtype=(bf16, f32),
)
def two_pass_norm(columns, tile, access, reduce, dtype):
    x, out = matrix(columns, dtype), matrix(columns, dtype)
    args = x, out, *tile, ACCESS[access], reduce == "inside"
    return variant(kernels.two_pass_norm, cdiv(len(x), tile[0]), args, out, lambda: F.rms_norm(x.float(), (columns,)))


@family(
    lambda choice: choice.columns >= 16 * choice.tile[1],
    columns=(432, 1024, 4001, 4096, 65536),
    tile=((1, 128), (1, 1024), (8, 256), (32, 32), (32, 128), (128, 64), (512, 16), (1024, 64)),
    access=ACCESS,
    reduce=("inside", "after"),
    dtype=(bf16, f32),
)
def column_sums(columns, tile, access, reduce, dtype):
    x, out = matrix(columns, dtype, 1), zeros(1, columns, dtype=f32)
    args = x, out, *tile, ACCESS[access], reduce == "inside"
    return variant(kernels.column_sums, cdiv(columns, tile[1]), args, out, lambda: x.sum(0, dtype=f32))


@family(
    lambda choice: chunks_fit(choice, 2),
    columns=(128, 1000, 4096, 32768),
    tile=CHUNKS,
    access=ACCESS,
    dtype=(bf16, f32),
)
def running_sums(columns, tile, access, dtype):
    x, out = matrix(columns, dtype), matrix(columns, dtype)
    args = x, out, *tile, ACCESS[access]
    return variant(kernels.running_sums, cdiv(len(x), tile[0]), args, out, lambda: x.float().cumsum(1))


@family(
    shape=((192, 1), (3, 1), (256, 49), (64, 3136)),
    tile=(128, 1024, 8192),
    access=("gather", "gather64"),
    divisors=("constant", "run-time"),
    dtype=(bf16, f32),
)
def flat_channels(shape, tile, access, divisors, dtype):
    x, out = (matrix(math.prod(shape), dtype).view(-1, *shape) for _ in range(2))
    gain = randn(shape[0], dtype=f32)
    kernel = kernels.flat_channels if divisors == "constant" else kernels.flat_channels_at_run_time
    args = x.view(-1), gain, out.view(-1), *shape, tile, ACCESS[access]
    return variant(kernel, cdiv(x.numel(), tile), args, out, lambda: x * gain[:, None])


@family(width=(1000, 4096), step=(1, 64), tile=(128, 1024, 8192), access=("gather", "gather64"), dtype=(bf16, f32))
def neighbours(width, step, tile, access, dtype):
    x, out = matrix(width, dtype), matrix(width, dtype)

    def answer():
        padded = F.pad(x.float(), (step, step))
        return padded[:, :width] + x + padded[:, -width:]

    args = x.view(-1), out.view(-1), width, step, tile, ACCESS[access]
    return variant(kernels.neighbours, cdiv(x.numel(), tile), args, out, answer)


@family(whole_rows_fit, columns=(64, 256, 300, 1024, 4096), rows=(1, 8, 64), access=ACCESS, dtype=(bf16, f32))
def embedding(columns, rows, access, dtype):
    table, out = matrix(columns, dtype), matrix(columns, dtype)
    ids = torch.randperm(len(table), dtype=torch.int64 if access == "gather64" else torch.int32)
    args = table, ids, out, rows, next_power_of_2(columns), ACCESS[access]
    return variant(kernels.embedding, cdiv(len(out), rows), args, out, lambda: table[ids])
