"""The yardstick's kernels with arguments of the same kind as in the benchmark. The arrays are never touched."""

import ml_dtypes
import numpy as np

from tests.backends.cuda.support import yardstick as y

bf16, f32, i32, fp8 = ml_dtypes.bfloat16, np.float32, np.int32, ml_dtypes.float8_e4m3fn


def array(dtype, *shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + 256, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:size].view(dtype).reshape(shape)


def arrays(count, dtype, *shape):
    return [array(dtype, *shape) for _ in range(count)]


def typed_matmul(dtype, result, columns, fast=False):
    a, b = arrays(2, dtype, 512, 512)
    return y.typed_matmul, (a, b.T, array(result, 512, 512), 128, columns, 128 // a.itemsize, fast)


def attention(rows, columns, depth, causal):
    return y.attention, (*arrays(4, bf16, 16, 512, depth), 0.1, rows, columns, depth, causal)


MEMORY_BOUND = {
    "add": (y.add, (*arrays(3, f32, 8192), 4096)),
    "softmax": (y.softmax, (*arrays(2, bf16, 16, 4096), 4096)),
    "rms_norm": (y.rms_norm, (array(bf16, 16, 4096), array(bf16, 4096), array(bf16, 16, 4096), 1e-5, 4096)),
    "transpose": (y.transpose, (*arrays(2, f32, 128, 128), 64, 64)),
    "cumsum": (y.cumsum, (*arrays(2, f32, 16, 4096), 4096)),
    "histogram": (y.histogram, (*arrays(2, i32, 4096), 1024)),
    "embedding": (y.embedding, (array(bf16, 64, 256), array(i32, 64), array(bf16, 64, 256), 32, 256)),
    "swiglu": (y.swiglu, (array(bf16, 16, 11008), array(bf16, 16, 5504), 2048)),
}
PRODUCTS = {
    "matmul": (y.matmul, (*arrays(3, bf16, 512, 512), 128, 256, 64)),
    "matmul_128": (y.matmul, (*arrays(3, bf16, 512, 512), 128, 128, 64)),
    "matmul_ragged": (y.matmul, (*arrays(3, bf16, 520, 520), 128, 256, 64)),
    "fp8": typed_matmul(fp8, bf16, 128),
    "fp8_256": typed_matmul(fp8, bf16, 256),
    "fp8_fast": typed_matmul(fp8, bf16, 256, fast=True),
    "tf32": typed_matmul(f32, f32, 256),
    "int8": typed_matmul(np.int8, i32, 256),
    "gathered": (y.gathered_matmul, (array(bf16, 512, 512), array(i32, 512), *arrays(2, bf16, 512, 512), 128, 256, 64)),
    "attention": attention(128, 128, 128, False),
    "attention_causal": attention(128, 128, 128, True),
    "attention_64": attention(128, 128, 64, False),
}
