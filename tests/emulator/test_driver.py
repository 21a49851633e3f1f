"""The stand-in refuses what the real driver does, and the executors hand it arrays faithfully."""

from dataclasses import dataclass

import numpy as np
import pytest

import cutile as ct
from tests.executors import Gpu
from tests.raw_cuda import RawKernel, TensorMap

TAKES_A_MAP = 'extern "C" __global__ void __launch_bounds__(64) kernel(const __grid_constant__ TensorMap map) {}'
MATRIX = np.zeros((8, 256), np.float16)


@pytest.mark.parametrize(
    ("tensor_map", "rule"),
    [
        (TensorMap(MATRIX[:, 1:], (8, 8)), "the address is a multiple of 16"),
        (TensorMap(np.zeros((8, 13), np.float16), (8, 8)), "strides are multiples of 16 bytes"),
        (TensorMap(MATRIX[:, :0], (8, 8)), "extents are 1 to"),
        (TensorMap(MATRIX, (512, 8)), "box extents are 1 to 256"),
        (TensorMap(MATRIX, (8, 4)), "a box row is a multiple of 16 bytes"),
        (TensorMap(MATRIX, (8, 64), 64), "a box row fits in the swizzle"),
    ],
)
def test_the_rules_of_tensor_maps(emulator, tensor_map, rule):
    with pytest.raises(RuntimeError, match=f"CUDA_ERROR_INVALID_VALUE.*{rule}"):
        emulator(RawKernel(TAKES_A_MAP), (1,), tensor_map)


@pytest.mark.parametrize(
    ("grid", "settings"), [((1, 65536), {}), ((0,), {}), ((1,), {"threads": 96}), ((1,), {"shared_bytes": 228 * 1024})]
)
def test_the_limits_of_a_launch(emulator, grid, settings):
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE"):
        emulator(RawKernel(TAKES_A_MAP, **settings), grid, TensorMap(MATRIX, (8, 8)))


@dataclass(frozen=True)
class Pair:
    source: np.ndarray
    target: np.ndarray


@ct.kernel
def copy_twice(pair, arrays):
    ct.store(pair.target, (0,), ct.load(pair.source, (0,), (4,)))
    ct.store(arrays[1], (0,), ct.load(arrays[0], (0,), (4,)) + 100)


def check_views_and_aliases(run):
    memory, constant = np.arange(20, dtype=np.int16), np.broadcast_to(np.int16(7), 4)
    run(copy_twice, (1,), Pair(memory[3::-1], memory[5:13:2]), (memory[5:9], memory[15:19]))
    run(copy_twice, (1,), Pair(constant, memory[:4]), (constant, memory[:0]))
    assert memory.tolist() == [7, 7, 7, 7, 4, 3, 6, 2, 8, 1, 10, 0, 12, 13, 14, 103, 106, 102, 108, 19]


def test_views_and_aliases_survive(run):
    check_views_and_aliases(run)


def test_the_gpu_executor_copies_faithfully(stand_in_driver):
    of_other_tests = set(stand_in_driver.allocations)
    check_views_and_aliases(Gpu())
    assert stand_in_driver.allocations <= of_other_tests
