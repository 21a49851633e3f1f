"""What NVRTC makes of the gallery, at the tile sizes of real work. This file needs no framework."""

import importlib
import pkgutil

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from examples import gallery

MODULES = [importlib.import_module(each.name) for each in pkgutil.iter_modules(gallery.__path__, "examples.gallery.")]
KERNELS = {name: value for module in MODULES for name, value in vars(module).items() if isinstance(value, ct.kernel)}

# A letter for each array's dtype, and then its rank; or a list of one such; or a scalar.
ARGUMENTS = {
    "layer_norm": "h2 h1 h1 h2 f1 f1 1e-5 4096",
    "layer_norm_backward": "h2 h1 f1 f1 h2 h2 f2 f2 4096",
    "column_sums": "f2 f1 128 32",
    "rms_norm": "h2 h1 h2 f1 1e-5 1024",
    "rms_norm_backward": "h2 h1 f1 h2 h2 f2 4096",
    "cross_entropy": "h2 i1 f1 h2 8192",
    "rope": "h3 i1 f2 f2 32 64",
    "dropout": "h1 h1 0.1 7 1024",
    "linear_recurrence": "f2 f2 f2 1024",
    "heat_step": "f2 f2 0.2 8 128",
    "fft": "f2 f2 f2 16 64",
    "split_k_matmul": "h2 h2 f2 128 256 64",
    "grouped_matmul": "[h2] [h2] [h2] 128 256 64",
    "moe_matmul": "h2 h3 f1 i1 i1 h2 2 128 256 64",
    "attention": "h3 h3 h3 h3 f2 0.1 128 128 128",
    "attention_backward_queries": "h3 h3 h3 h3 f2 h3 h3 f2 0.1 128 64 128",
    "attention_backward_keys": "h3 h3 h3 f2 f2 h3 h3 h3 0.1 64 128 128",
    "paged_attention": "h4 h4 h4 i2 i1 h4 0.1 16 64 128",
    "packed_attention": "h3 h3 h3 i1 h3 0.1 128 128 128",
    "latent_decoding": "h3 h3 h3 0.1 16 64 512",
    "four_bit_matmul": "h2 i2 h2 h2 128 128 128",
    "block_scaled_matmul": "e2 e2 f2 f2 h2 128",
}
DTYPES = {"h": ml_dtypes.bfloat16, "e": ml_dtypes.float8_e4m3fn, "f": np.float32, "i": np.int32}


def argument(word):
    if word.startswith("["):
        return [argument(word[1:-1])]
    if word[0] in DTYPES:
        return np.zeros((16,) * int(word[1]), DTYPES[word[0]])
    return int(word) if word.isdigit() else float(word)


@pytest.mark.parametrize("name", KERNELS)
def test_it_stays_in_registers_and_on_the_fast_paths(name):
    report = KERNELS[name].inspect([argument(word) for word in ARGUMENTS[name].split()], arch="sm_90")
    assert (report.spill_bytes, report.warnings) == (0, ()), report
    choices = {decision.choice for decision in report.decisions}
    if products := {decision.choice for decision in report.decisions if decision.subject == "product"}:
        units = products & {"wgmma", "mma.sync", "fused multiply-add"}
        assert units == {"mma.sync" if name == "paged_attention" else "wgmma"}, report  # that has only 16 rows
        assert any(choice.startswith("pipelined") for choice in choices), report
    else:
        assert "16-byte accesses" in choices, report
