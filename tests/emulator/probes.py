"""Each primitive alone, on arbitrary registers and memory. A probe assumes no layout: the hardware is the judge.

`python -m tests.emulator.record` stores what an H100 gives, and test_probes.py holds the emulator against that.
"""

import hashlib
import itertools
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from tests.raw_cuda import RawKernel, TensorMap

NUMPY_TYPES = {
    **{"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64},
    **{"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "s8": np.int8, "u8": np.uint8, "s32": np.int32},
}
LANES = np.arange(32)

# An operand's kind is an asm constraint, or else says what its value is added to.
_CONSTRAINTS = {"shared": "r", "descriptor": "l", "global": "l", "map": "l"}
_BASES = {"shared": "base", "descriptor": "((base & 0x3ffff) >> 4)", "global": "memory", "map": "u64(&map)"}
_C_TYPES = {"h": "u16", "r": "u32", "l": "u64"}

_KERNEL = """
extern "C" __global__ void kernel(u64 registers, u64 image, u64 memory, const __grid_constant__ TensorMap map) {{
  const u32 base = __cvta_generic_to_shared(shared_memory), barrier = base + {image_bytes};
  u64 word;
  for (u32 i = 8 * threadIdx.x; i < {image_bytes}; i += 8 * blockDim.x) {{
    asm volatile("ld.global.b64 %0, [%1];" : "=l"(word) : "l"(image + i) : "memory");
    asm volatile("st.shared.b64 [%0], %1;" :: "r"(base + i), "l"(word) : "memory");
  }}
  u64 words[{count}];
  registers += sizeof words * threadIdx.x;
  UNROLL for (int i = 0; i < {count}; i++)
    asm volatile("ld.global.b64 %0, [%1];" : "=l"(words[i]) : "l"(registers + 8 * i) : "memory");
  {declarations}
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(barrier) : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  asm volatile("{{ .reg .pred p; {ptx} }}" : {outputs} : {inputs} : "memory");
  for (u32 done = {done}; !done;)
    asm volatile("{{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }}"
                 : "=r"(done) : "r"(barrier) : "memory");
  __syncthreads();
  {stores}
  for (u32 i = 8 * threadIdx.x; i < {image_bytes}; i += 8 * blockDim.x) {{
    asm volatile("ld.shared.b64 %0, [%1];" : "=l"(word) : "r"(base + i) : "memory");
    asm volatile("st.global.b64 [%0], %1;" :: "l"(image + i), "l"(word) : "memory");
  }}
}}
"""


def noise(count, salt, dtype=np.uint8):
    """Arbitrary bits that no library's version can change."""
    return np.frombuffer(hashlib.shake_128(salt.encode()).digest(count * np.dtype(dtype).itemsize), dtype).copy()


def small_numbers(ptx_type, size_bytes, salt):
    """Bytes of integers so small that every sum of products is exact."""
    dtype = np.dtype(NUMPY_TYPES[ptx_type])
    numbers = (noise(size_bytes // dtype.itemsize, salt).astype(int) % 5 - 2).astype(dtype)
    if ptx_type == "tf32":  # these bits must be dropped, not rounded
        numbers.view(np.uint32)[numbers != 0] |= 0x1FFF
    return numbers.view(np.uint8)


@dataclass
class Probe:
    """`ptx` names operands as {name}. Each is a list of (kind, value or values by thread); `d` is read back.

    An mbarrier that counts one arrival follows the image of shared memory.
    """

    ptx: str
    operands: dict
    threads: int = 32
    image: np.ndarray = field(default_factory=lambda: np.zeros(16, np.uint8))
    memory: np.ndarray = field(default_factory=lambda: np.zeros(16, np.uint8))
    tensor_map: object = lambda memory: TensorMap(memory[:16], (16,))

    def observe(self, run):
        """The bits that change in the registers `d`, in shared memory and in global memory."""
        operands = dict(sorted(self.operands.items(), key=lambda item: item[0] != "d"))
        flat = [operand for group in operands.values() for operand in group]
        columns = [np.broadcast_to(np.asarray(values).astype(np.uint64), self.threads) for _, values in flat]
        before = [np.stack(columns, axis=1), self.image, self.memory]
        after = [array.copy() for array in before]
        kernel = RawKernel(self._source(operands, flat), threads=self.threads, shared_bytes=self.image.size + 8)
        run(kernel, (1,), *after, self.tensor_map(after[2]))
        return np.concatenate([(old ^ new).view(np.uint8).ravel() for old, new in zip(before, after, strict=True)])

    def _source(self, operands, flat):
        numbers, results = itertools.count(), len(operands.get("d", ()))
        names = {name: ", ".join(f"%{next(numbers)}" for _ in group) for name, group in operands.items()}
        constraints = [_CONSTRAINTS.get(kind, kind) for kind, _ in flat]
        return _KERNEL.format(
            ptx=self.ptx.format(**names).replace("<", "{").replace(">", "}"),
            count=len(flat),
            image_bytes=self.image.size,
            done=int("complete_tx" not in self.ptx),
            declarations=" ".join(
                f"{_C_TYPES[constraints[i]]} r{i} = words[{i}] + {_BASES.get(kind, 0)};"
                for i, (kind, _) in enumerate(flat)
            ),
            outputs=", ".join(f'"+{constraints[i]}"(r{i})' for i in range(results)),
            inputs=", ".join(f'"{constraints[i]}"(r{i})' for i in range(results, len(flat))),
            stores=" ".join(
                f'asm volatile("st.global.b64 [%0], %1;" :: "l"(registers + {8 * i}), "l"(u64(r{i})) : "memory");'
                for i in range(results)
            ),
        )


def fragment(ptx_type, elements, threads, salt):
    kind, word = ("l", np.uint64) if ptx_type == "f64" else ("r", np.uint32)
    data = small_numbers(ptx_type, elements * np.dtype(NUMPY_TYPES[ptx_type]).itemsize, salt)
    return [(kind, values) for values in data.view(word).reshape(-1, threads)]


def mma_probes():
    shapes = {
        "f32.f16.f16": [(16, 8), (16, 16)],
        "f16.f16.f16": [(16, 8), (16, 16)],
        "f32.bf16.bf16": [(16, 8), (16, 16)],
        "f32.tf32.tf32": [(16, 4), (16, 8)],
        "f32.e4m3.e5m2": [(16, 32)],
        "f16.e5m2.e4m3": [(16, 32)],
        "s32.s8.u8": [(8, 16), (16, 16), (16, 32)],
        "s32.u8.s8": [(16, 32)],
        "f64.f64.f64": [(8, 4), (16, 4), (16, 8), (16, 16)],
    }
    for types, m, k in [(key, *shape) for key in shapes for shape in shapes[key]]:
        d, a, b = types.split(".")
        name = f"m{m}n8k{k}.row.col.{types}.{d}"
        operands = {
            "d": fragment(d, m * 8, 32, "d"),
            "a": fragment(a, m * k, 32, "a"),
            "b": fragment(b, 8 * k, 32, "b"),
        }
        yield f"mma.{name}", Probe(f"mma.sync.aligned.{name} <{{d}}>, <{{a}}>, <{{b}}>, <{{d}}>;", operands)


def matrix_move_probes():
    addresses = [("shared", LANES * 13 % 32 * 16)]
    for count, transposed in itertools.product([1, 2, 4], ["", ".trans"]):
        name = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16"
        operands = {
            "d": [("r", values) for values in noise(32 * count, "d", np.uint32).reshape(count, 32)],
            "a": addresses,
        }
        yield (
            f"ldmatrix.x{count}{transposed}",
            Probe(f"ldmatrix.{name} <{{d}}>, [{{a}}];", operands, image=noise(512, "s")),
        )
        yield (
            f"stmatrix.x{count}{transposed}",
            Probe(f"stmatrix.{name} [{{a}}], <{{d}}>;", operands, image=noise(512, "s")),
        )


def wgmma_probe(types, n=16, swizzle=128, mn_major=(0, 0), a_in_registers=False, scales="1, 1", accumulate=1):
    d, a, b = types.split(".")
    depth = 32 // np.dtype(NUMPY_TYPES[a]).itemsize

    def descriptor(start, transposed):
        start += 32 * (swizzle > 32 and not transposed)  # the second step along k
        leading, stride = (4096, 16 * swizzle) if swizzle else (128, 384)
        mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
        return [("descriptor", np.uint64(start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62))]

    operands = {
        "d": fragment(d, 64 * n, 128, "d"),
        "a": fragment(a, 64 * depth, 128, "a") if a_in_registers else descriptor(0, mn_major[0]),
        "b": descriptor(16384, mn_major[1]),
        "accumulate": [("r", accumulate)],
    }
    options = [] if d == "s32" else [scales, *map(str, mn_major[a_in_registers:] if depth == 16 else ())]
    arguments = ["<{d}>", "<{a}>" if a_in_registers else "{a}", "{b}", "p", *options]
    ptx = (
        "setp.ne.u32 p, {accumulate}, 0; wgmma.fence.sync.aligned; "
        f"wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{types} {', '.join(arguments)}; "
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    )
    return Probe(ptx, operands, 128, np.concatenate([small_numbers(a, 16384, "a"), small_numbers(b, 16384, "b")]))


def wgmma_probes():
    for types in [
        "f32.f16.f16",
        "f16.f16.f16",
        "f32.bf16.bf16",
        "f32.tf32.tf32",
        "f32.e4m3.e5m2",
        "f16.e5m2.e4m3",
        "s32.s8.u8",
    ]:
        yield f"wgmma.{types}", wgmma_probe(types)
        yield f"wgmma.{types}.registers", wgmma_probe(types, a_in_registers=True)
    for swizzle in [0, 32, 64, 128]:
        yield f"wgmma.k_major.{swizzle}", wgmma_probe("f32.e4m3.e4m3", swizzle=swizzle)
        yield f"wgmma.mn_major.{swizzle}", wgmma_probe("f16.f16.f16", max(swizzle, 16), swizzle, (1, 1))
    yield "wgmma.narrow_mn_major", wgmma_probe("f32.f16.f16", 8, 32, (0, 1), a_in_registers=True)
    yield "wgmma.negated", wgmma_probe("f32.f16.f16", scales="-1, 1")
    yield "wgmma.overwriting", wgmma_probe("f32.f16.f16", accumulate=0)
    yield "wgmma.overflowing", (overflowing := wgmma_probe("s32.u8.u8"))
    overflowing.operands["d"] = [("r", 2**31 - 400_000)] * 8


def tma_probe(stores, shape, box, corner, swizzle=0, dtype=np.uint16, data_type="", offset=0):
    """The array's rows are padded to 32 bytes, so that an overrun has somewhere to land."""
    padded = (*shape[:-1], -(-shape[-1] * np.dtype(dtype).itemsize // 32) * 32)
    box_bytes = np.prod(box) * np.dtype(dtype).itemsize
    coordinates = ", ".join(map(str, corner[::-1]))
    copy = f"cp.async.bulk.tensor.{len(shape)}d"
    if stores:
        ptx = f"{copy}.global.shared::cta.bulk_group [{{map}}, <{coordinates}>], [{{box}}]; "
        ptx += "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    else:
        ptx = f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [{{barrier}}], {box_bytes}; "
        ptx += f"{copy}.shared::cluster.global.mbarrier::complete_tx::bytes "
        ptx += f"[{{box}}], [{{map}}, <{coordinates}>], [{{barrier}}];"

    def tensor_map(memory):
        return TensorMap(memory.reshape(padded).view(dtype)[..., : shape[-1]], box, swizzle, data_type)

    operands = {"map": [("map", 0)], "box": [("shared", offset)], "barrier": [("shared", 2048)]}
    return Probe(ptx, operands, 1, noise(2048, "s"), noise(np.prod(padded), "g"), tensor_map)


def tma_probes():
    for stores, name in enumerate(["tma.load", "tma.store"]):
        for swizzle in [32, 64, 128]:
            yield f"{name}.swizzle{swizzle}", tma_probe(stores, (12, 64), (16, swizzle // 2), (1, 8), swizzle)
        yield f"{name}.unaligned_swizzle", tma_probe(stores, (8, 64), (8, 64), (0, 0), 128, offset=384)
        yield f"{name}.ragged", tma_probe(stores, (5, 13), (8, 16), (0, 0))
        yield f"{name}.outside", tma_probe(stores, (5, 16), (4, 16), (7, 0))
        for rank in [1, 3, 4, 5]:
            shape, box, corner = (3, 2, 3, 3, 12)[-rank:], (2, 2, 1, 2, 8)[-rank:], (2, 0, 1, 1, 8)[-rank:]
            yield f"{name}.rank{rank}", tma_probe(stores, shape, box, corner, dtype=np.uint32)
    yield "tma.load.negative", tma_probe(False, (5, 13), (8, 32), (-2, -8))
    yield "tma.load.narrower_than_swizzle", tma_probe(False, (8, 64), (8, 32), (0, 0), 128)
    yield "tma.load.tfloat32", (rounding := tma_probe(False, (8, 32), (8, 32), (0, 0), 128, np.uint32, "TFLOAT32"))
    words = rounding.memory.view(np.uint32)
    words[::2] = words[::2] & 0xFFFFE000 | 0x1000  # ties
    words[:4] = 0x7F7FFFFF, 0x7F800000, 0x00003000, 0x80001001
    words[4:] &= 0xBFFFFFFF  # no NaN


def warp_probes():
    def probe(ptx):
        operands = {
            "d": [("r", 0), ("r", 0)],
            "a": [("r", noise(32, "a", np.uint32))],
            "b": [("r", noise(32, "b", np.uint32))],
        }
        return Probe(ptx, operands)

    for mode, width in itertools.product(["idx", "up", "down", "bfly"], [32, 8]):
        bounds = (32 - width) << 8 | (0 if mode == "up" else 31)
        yield (
            f"shfl.{mode}.{width}",
            probe(f"shfl.sync.{mode}.b32 %0|p, {{a}}, {{b}}, {bounds}, -1; selp.u32 %1, 1, 0, p;"),
        )
    yield "redux", probe("redux.sync.add.u32 %0, {a}, -1; redux.sync.min.s32 %1, {a}, -1;")
    yield "elect", probe("elect.sync %0|p, -1; selp.u32 %1, 1, 0, p;")
    yield "prmt", probe("prmt.b32 %0, {a}, {b}, {b};")


def edge_values(ptx_type):
    """The bits of 8 values, which make 64 pairs."""
    if ptx_type[0] in "bsu" and ptx_type != "bf16":
        width = int(ptx_type[1:])
        return np.array([0, 1, 5, -1, -5, 2 ** (width - 1) - 1, -(2 ** (width - 1)), 77]).astype(f"u{width // 8}")
    limits = ml_dtypes.finfo(NUMPY_TYPES[ptx_type])
    values = [
        0,
        -0.0,
        1,
        1.5 * float(limits.eps),
        limits.smallest_subnormal,
        limits.tiny,
        -1.5 * float(limits.tiny),
        limits.max,
    ]
    return np.array(values, NUMPY_TYPES[ptx_type]).view(f"u{limits.bits // 8}")


def memory_probes():
    atomics = (
        "add.f32 add.f64 add.noftz.f16 add.noftz.bf16 add.u64 min.s32 max.u32 max.s64 xor.b32 exch.b64 inc.u32 cas.b16"
    )
    for name in atomics.split():
        values = edge_values(name.split(".")[-1])
        kind, offsets = {2: "h", 4: "r", 8: "l"}[values.itemsize], np.arange(64) * values.itemsize
        operands = {"d": [(kind, 3)], "a": [("global", offsets)], "b": [(kind, np.tile(values, 8))]}
        ptx = f"atom.relaxed.gpu.global.{name} {{d}}, [{{a}}], {{b}}{', {d}' * ('cas' in name)};"
        yield f"atom.{name}", Probe(ptx, operands, 64, memory=np.repeat(values, 8).view(np.uint8))
    for size, cache in [(4, "ca"), (8, "ca"), (16, "cg")]:
        operands = {
            "to": [("shared", LANES * 16)],
            "source": [("global", LANES * 16)],
            "size": [("r", LANES % (size + 1))],
        }
        ptx = f"cp.async.{cache}.shared.global [{{to}}], [{{source}}], {size}, {{size}}; cp.async.wait_all;"
        yield f"cp.async.{size}", Probe(ptx, operands, image=noise(512, "s"), memory=noise(512, "g"))


def mbarrier_probe():
    def test(parity):
        record = "shl.b32 {d}, {d}, 1; @p or.b32 {d}, {d}, 1;"
        return f"mbarrier.test_wait.parity.shared.b64 p, [{{a}}], {parity}; {record}"

    arrive = "mbarrier.arrive.shared::cta.b64 _, [{a}];"
    steps = [
        "mbarrier.init.shared.b64 [{a}], 2;",
        arrive,
        arrive,
        arrive,
        arrive,
        "mbarrier.expect_tx.shared::cta.b64 [{a}], 16;",
        arrive,
        arrive,
    ]
    operands = {"d": [("r", 0)], "a": [("shared", 24)]}
    ptx = "mbarrier.inval.shared.b64 [{a}]; " + " ".join(f"{step} {test(0)} {test(1)}" for step in steps)
    return Probe(ptx, operands, 1, np.zeros(24, np.uint8))


PROBES = dict(
    [
        *mma_probes(),
        *matrix_move_probes(),
        *wgmma_probes(),
        *tma_probes(),
        *warp_probes(),
        *memory_probes(),
        ("mbarrier", mbarrier_probe()),
    ]
)
