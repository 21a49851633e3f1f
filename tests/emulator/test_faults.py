"""Each kernel here is right as written. Planting one fault in it must give the matching report."""

import re

import ml_dtypes
import numpy as np
import pytest

from tests.emulator import launch
from tests.emulator.build import BuildError
from tests.emulator.launch import Fault
from tests.raw_cuda import RawKernel, TensorMap

PRIMITIVES = """
#define KERNEL extern "C" __global__ void
#define MAP const __grid_constant__ TensorMap
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
DEVICE u32 read(u64 at) { u32 x; asm volatile("ld.global.u32 %0, [%1];" : "=r"(x) : "l"(at)); return x; }
DEVICE u32 read(u32 at) { u32 x; asm volatile("ld.shared.u32 %0, [%1];" : "=r"(x) : "r"(at)); return x; }
DEVICE void write(u64 at, u32 x) { PTX("st.global.u32 [%0], %1;", "l"(at), "r"(x)); }
DEVICE void write(u32 at, u32 x) { PTX("st.shared.u32 [%0], %1;", "r"(at), "r"(x)); }
"""


def planted(code, fault):
    right, wrong = fault
    assert code.count(right) == 1
    return code.replace(right, wrong)


def faults(*rows):
    return pytest.mark.parametrize(
        ("fault", "report"), [(row[:2], row[2]) for row in rows], ids=[row[2][:30] for row in rows]
    )


# Reverses 64 words twice over, through shared memory, cp.async and global memory.
REVERSAL = """
KERNEL kernel(u64 x) {
  const u32 base = shared_start(), t = threadIdx.x, mirrored = 63 - t;
  i32 sums[2] = {0x7ffffff0, 1};
  write(base + 4 * t, read(x + 4 * t) + (sums[t % 2] + 15) / sums[1] * 0);
  __syncthreads(); // written
  const u32 first = read(base + 4 * mirrored);
  write(x + 4 * t, first);
  __syncthreads(); // stored
  PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;", "r"(base + 4 * t), "l"(x + 4 * mirrored));
  PTX("cp.async.wait_group 0;", );
  __syncwarp();
  const u32 second = read(base + 4 * (t ^ 1));
  PTX("bar.sync 1, 64;", );
  write(x + 4 * (t ^ 1), second + 100);
}
"""


def reverse_twice(run, code):
    x = np.arange(64, dtype=np.uint32)
    run(RawKernel(PRIMITIVES + code, threads=64, shared_bytes=256), (1,), x)
    np.testing.assert_array_equal(x, np.arange(64) + 100)


def test_the_reversal_is_right(run_cuda):
    reverse_twice(run_cuda, REVERSAL)


@faults(
    ("read(x + 4 * t)", "read(x + 4 * t + 4)", "out of bounds: reading 4 bytes at global byte 256 of a 256-byte"),
    ("write(x + 4 * t,", "write(x + 4 * t - 4,", "out of bounds: writing 4 bytes at global byte -4"),
    ("read(x + 4 * t)", "read(x + 2 * t)", "misaligned access at global byte"),
    ("read(base + 4 * mirrored)", "read(base + 4 * mirrored + 4)", "out of bounds: 4 bytes at shared byte 256"),
    ("read(base + 4 * mirrored)", "read(base + mirrored)", "misaligned access at shared byte"),
    ("__syncthreads(); // written", "__syncwarp();", "race at shared byte"),
    ("write(base + 4 * t,", "write(base + 4 * (t / 2),", "this write follows the write"),
    ("__syncthreads(); // stored", "", "race at (shared|global) byte"),
    ('PTX("bar.sync 1, 64;", );', "", "race at global byte .* write"),
    ("wait_group 0", "wait_group 1", "read follows the cp.async write"),
    ("__syncwarp();", "__shfl_sync(~0u, 0, 0);", "race at shared byte .* cp.async write"),
    ("1, 64;", "1, 96;", "deadlock.*threads 0 to 63 wait for barrier 1"),
    ("__syncwarp();", "if (t == 3) __shfl_sync(~0u, 0, 0); __syncwarp();", "divergence"),
    ("__syncwarp();", "__syncwarp(); if (t == 5) __trap();", "trap\nin thread 5 of block"),
    ("sums[t % 2]", "sums[t % 3]", "outside a local array"),
    ("+ 15", "+ 16", "signed addition overflows"),
    ("0x7ffffff0, 1", "0x7ffffff0, 0", "division is by zero"),
)
def test_faults_of_plain_kernels(emulator, fault, report):
    with pytest.raises(Fault, match=re.compile(report, re.DOTALL)):
        reverse_twice(emulator, planted(REVERSAL, fault))


def test_a_race_names_both_lines(emulator):
    with pytest.raises(Fault) as raised:
        reverse_twice(emulator, planted(REVERSAL, ("__syncthreads(); // written", "")))
    assert "`write(base + 4 * t, read(x" in str(raised.value)
    assert "`const u32 first = read(base + 4 * mirrored);`" in str(raised.value)


def test_an_instruction_without_a_model_is_refused(emulator):
    with pytest.raises(BuildError, match=r"no model of `add\.sat\.s32`"):
        reverse_twice(emulator, planted(REVERSAL, ("cp.async.wait_group 0;", "{ .reg .b32 a; add.sat.s32 a, 1, 2; }")))


# Each block of a cluster multiplies its own 64 rows of A by all of B, of which it fetches half for both.
PRODUCT = """
#define D(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
KERNEL __launch_bounds__(384, 1) __cluster_dims__(2, 1, 1) kernel(MAP a, MAP b, MAP c, i32 steps) {
  constexpr u32 STAGES = 2, STAGE_BYTES = 8192 + 2048;
  const u32 staging = shared_start() + STAGES * STAGE_BYTES, full = staging + 4096, empty = full + 8 * STAGES;
  const u32 rank = blockIdx.x % 2, t = threadIdx.x;
  if (t == 0) {
    for (u32 s = 0; s < STAGES; s++) mbarrier_init(full + 8 * s, 1), mbarrier_init(empty + 8 * s, 8);
    fence_mbarrier_init();
  }
  sync_cluster(); // initialised
  if (t >= 128) {
    shrink_registers<136>();
    for (i32 step = 0; t == 128 && step < steps; step++) {
      const u32 s = step % STAGES, stage = shared_start() + s * STAGE_BYTES;
      mbarrier_wait(empty + 8 * s, (step / STAGES & 1) ^ 1);
      mbarrier_arrive_expecting(full + 8 * s, STAGE_BYTES);
      PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];",
          "r"(stage), "l"(&a), "r"(64 * step), "r"(64 * blockIdx.x), "r"(full + 8 * s));
      PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
          " [%0], [%1, {%2, %3}], [%4], %5;",
          "r"(stage + 8192 + 1024 * rank), "l"(&b), "r"(64 * step), "r"(8 * rank), "r"(full + 8 * s), "h"(u16(3)));
    }
  } else {
    grow_registers<232>();
    float d[8] = {};
    for (i32 step = 0; step < steps; step++) {
      const u32 s = step % STAGES, stage = shared_start() + s * STAGE_BYTES;
      mbarrier_wait(full + 8 * s, step / STAGES & 1);
      wgmma_fence();
      UNROLL for (u32 k = 0; k < 128; k += 32)
        asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 "
                     "{%0,%1,%2,%3,%4,%5,%6,%7}, %8, %9, 1, 1, 1, 0, 0;"
                     : D(0), D(4) : "l"(descriptor(stage + k)), "l"(descriptor(stage + 8192 + k)));
      wgmma_commit();
      wgmma_wait<0>();
      if (t % 32 < 2) mbarrier_arrive_in_block(empty + 8 * s, t % 32);
    }
    UNROLL for (u32 i = 0; i < 8; i++) {
      pin_register(d[i]);
      const u32 row = t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + t % 4 * 2 + i % 2;
      write(staging + 64 * row + 4 * column, bit_cast<u32>(d[i]));
    }
    fence_async_proxy();
    PTX("bar.sync 1, 128;", );
    if (t == 0) {
      PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];",
          "l"(&c), "r"(0), "r"(64 * blockIdx.x), "r"(staging));
      PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;", );
    }
  }
  sync_cluster(); // done
}
"""
DESCRIPTOR = "DEVICE u64 descriptor(u32 at) { return (at & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; }"


def multiply(run, code, columns=16):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (rows, 328)).astype(ml_dtypes.bfloat16) for rows in (380, 16))
    c = np.zeros((380, 16), np.float32)[:, :columns]
    maps = TensorMap(a, (64, 64), 128), TensorMap(b, (8, 64), 128), TensorMap(c, (64, 16))
    run(RawKernel(PRIMITIVES + DESCRIPTOR + code, threads=384, shared_bytes=25 * 1024), (6,), *maps, 6)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_the_pipelined_product_is_right(run_cuda):
    if run_cuda.capability != (9, 0):
        pytest.skip("wgmma is sm_90's")
    multiply(run_cuda, PRODUCT)


@faults(
    ("fence_mbarrier_init();", "", "missing fence.mbarrier_init"),
    ("sync_cluster(); // initialised", "__syncthreads();", "not initialised yet|from its initialisation"),
    ("sync_cluster(); // done", "", "has exited, and its shared memory is gone"),
    ("full + 8 * s, STAGE_BYTES)", "full + 8 * s, STAGE_BYTES + 16)", "deadlock.*lacks 0 of 1 arrivals and 16 bytes"),
    (
        "full + 8 * s, STAGE_BYTES)",
        "full + 8 * s, 8192)",
        "wgmma read follows the TMA write|deadlock|TMA write follows",
    ),
    ("step / STAGES & 1);", "0);", "race at shared byte .* (wgmma read|TMA write)"),
    ("(step / STAGES & 1) ^ 1", "step / STAGES & 1", "deadlock.*wait for an even phase of the mbarrier"),
    ("wgmma_wait<0>();", "wgmma_wait<1>();", "TMA write follows the wgmma read"),
    ("empty + 8 * s, 8)", "empty + 8 * s, 4)", "race at shared byte|more than its|deadlock"),
    ("wgmma_fence();", "", "missing wgmma.fence"),
    ("fence_async_proxy();", "", "missing fence.proxy.async .* TMA read follows the write"),
    (" cp.async.bulk.wait_group.read 0;", "", "exits without waiting for a TMA store"),
    ("shrink_registers<136>", "shrink_registers<144>", "deadlock.*setmaxnreg to find 232 registers"),
    ('"r"(0)', '"r"(1)', "inner coordinate 1 is not a multiple of 16 bytes"),
    ('"r"(0)', '"r"(-4)', "negative coordinate"),
    ("MAP c,", "const TensorMap c,", "not a copy"),
)
def test_faults_of_pipelines(emulator, fault, report):
    with pytest.raises(Fault, match=re.compile(report, re.DOTALL)):
        multiply(emulator, planted(PRODUCT, fault))


def test_a_tma_store_overruns_a_ragged_row(emulator):
    with pytest.raises(Fault, match="out of bounds: writing 16 bytes"):
        multiply(emulator, PRODUCT, columns=13)


# No block passes until all have come, so the emulator must keep many alive.
GRID_BARRIER = """
KERNEL kernel(u64 counter) {
  if (threadIdx.x == 0) {
    PTX("red.release.gpu.global.add.u32 [%0], 1;", "l"(counter));
    for (u32 seen = 0; seen < gridDim.x;)
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  }
  __syncthreads();
}
"""


def test_blocks_may_wait_for_each_other(run_cuda):
    counter = np.zeros(1, np.uint32)
    run_cuda(RawKernel(PRIMITIVES + GRID_BARRIER), (20,), counter)
    assert counter[0] == 20


@faults(
    ("seen < gridDim.x", "seen <= gridDim.x", "livelock.*threads 0 to 0 wait for memory to change"),
    ("__syncthreads();", "while (true);", "still running after 1 s"),
)
def test_kernels_that_never_end(emulator, monkeypatch, fault, report):
    if "still running" in report:
        monkeypatch.setattr(launch, "TIME_LIMIT_SEC", 1)
    with pytest.raises(Fault, match=re.compile(report, re.DOTALL)):
        emulator(RawKernel(PRIMITIVES + planted(GRID_BARRIER, fault)), (2,), np.zeros(1, np.uint32))


@pytest.mark.parametrize(("stride", "sectors", "conflicts"), [(1, 4, 0), (2, 8, 1), (32, 32, 31), (33, 32, 0)])
def test_traffic_counts_sectors_and_bank_conflicts(emulator, stride, sectors, conflicts):
    code = (
        "KERNEL kernel(u64 x, i32 step) { write(shared_start() + step * threadIdx.x, read(x + step * threadIdx.x)); }"
    )
    x = np.zeros(2048, np.uint32)
    aligned = x[-x.ctypes.data % 32 // 4 :]
    traffic = emulator.traffic(RawKernel(PRIMITIVES + code, shared_bytes=8192), (1,), aligned, 4 * stride)
    assert (traffic.global_requests, traffic.global_sectors, traffic.bank_conflicts) == (1, sectors, conflicts)
