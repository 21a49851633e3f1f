import io
import runpy
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import cutile as ct
from cutile.backends import tileir
from cutile.compilation import CallingConvention, KernelSignature, ScalarConstraint, export_kernel
from tests.executors import HAS_GPU
from tests.runtime.support import copy, fill, floats
from tests.signatures import array, signature

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "launch_exported.py"))
VECTOR = array(ct.float32)
VECTORS = signature(VECTOR, VECTOR)
CUBIN = {"output_format": "cubin", "gpu_code": "sm_90"}


def exported(kernel, signatures, **options):
    file = io.BytesIO()
    export_kernel(kernel, signatures, file, **options)
    return file.getvalue()


def test_an_exported_product_runs_through_the_driver_alone(request, capsys):
    if not HAS_GPU:
        request.getfixturevalue("stand_in_driver")
    EXAMPLE["main"]()
    assert "The product is right" in capsys.readouterr().out


def test_a_cubin_has_an_entry_and_launch_facts_for_each_signature(tmp_path):
    signatures = [signature(VECTOR, ScalarConstraint(ct.int64)), signature(array(ct.float16), 2.5, symbol="fill_half")]
    export_kernel(fill.replace_hints(num_worker_warps=4), signatures[1:] * 2, tmp_path / "one.cubin", **CUBIN)
    assert (tmp_path / "one.cubin").read_bytes().startswith(b"\x7fELF")

    cubin = exported(fill, signatures, **CUBIN)
    mangled = ct.compilation.mangle_kernel_name("fill", signatures[0])
    assert all(f".text.{symbol}\0".encode() in cubin for symbol in (mangled, "fill_half"))
    parameters = EXAMPLE["launch_facts"](cubin, mangled)["parameters"]
    assert [each["dtype"] for each in parameters] == ["pointer", "int32", "int32", "int64"]
    assert len(EXAMPLE["launch_facts"](cubin, "fill_half")["parameters"]) == 3


def test_two_products_share_a_cubin():
    def matrices(dtype):
        facts = {"base_addr_divisible_by": 16, "stride_divisible_by": (8, 1), "shape_divisible_by": 8}
        return signature(*[array(dtype, 2, stride_lower_bound_incl=1, non_empty=True, **facts)] * 3, symbol=dtype.name)

    cubin = exported(EXAMPLE["matmul"], [matrices(ct.float16), matrices(ct.bfloat16)], **CUBIN)
    assert all(EXAMPLE["launch_facts"](cubin, symbol)["tensor_maps"] for symbol in ("float16", "bfloat16"))


@pytest.mark.parametrize("gpu_code", ["sm_75", "sm_80", "sm_89", "sm_100", "sm_120"])
def test_a_cubin_for_each_architecture(gpu_code):
    assert gpu_code.encode() in exported(copy, [VECTORS], **CUBIN | {"gpu_code": gpu_code})


def test_a_cubin_from_tileiras_needs_no_launch_facts():
    cubin = exported(copy.replace_hints(backend="tileir"), [VECTORS.with_symbol("entry")], **CUBIN)
    assert b".text.entry\0" in cubin
    assert EXAMPLE["launch_facts"](cubin, "entry")["threads"] == 1


def test_bytecode_keeps_mangled_names_and_binary_parameters():
    launched = KernelSignature.from_kernel_args(fill, (floats(128), 1.0), CallingConvention.cutile_python_v1())
    assert launched.symbol == "fill_Kt1_A1f32_1i16t1_p16_Sf32"
    text = tileir.disassemble(exported(fill, [launched], output_format="tileir_bytecode"))
    parameters = "%arg0: tile<ptr<f32>>, %arg1: tile<i32>, %arg2: tile<i32>, %arg3: tile<f32>"
    assert f"entry @{launched.symbol}({parameters})" in text


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"kernel": copy.definition.function}, TypeError, "decorated with @ct.kernel"),
        ({"signatures": VECTORS}, TypeError, "must be a list"),
        ({"signatures": [(VECTOR, VECTOR)]}, TypeError, r"signatures\[0\]"),
        ({"signatures": [signature(VECTOR)]}, TypeError, "has 2 parameters, but the signature has 1"),
        ({"signatures": [signature(VECTOR, each, symbol="s") for each in (VECTOR, 1)]}, ValueError, "Two different"),
        ({"signatures": [VECTORS.with_symbol("a b")]}, ValueError, "ASCII identifiers"),
        ({"signatures": [VECTORS.with_symbol("main")]}, ValueError, "reserved in CUDA"),
        ({"signatures": [signature(VECTOR, 1)]}, ct.TileTypeError, "support.py"),
        ({"output_file": None}, TypeError, "a path or a binary file"),
        ({"output_format": "ptx"}, ValueError, "output_format"),
        ({"debug_info": "some"}, ValueError, "debug_info"),
        ({"gpu_code": None}, ValueError, "needs a `gpu_code`"),
        ({"gpu_code": "hopper"}, ValueError, "expected sm_"),
        ({"gpu_code": "sm_50"}, ct.TileUnsupportedFeatureError, "sm_50"),
        ({"bytecode_version": "12.0"}, ValueError, r"13\.1"),
        (
            {"output_format": "tileir_bytecode", "gpu_code": None, "bytecode_version": "13.2"},
            ct.TileUnsupportedFeatureError,
            "gpu_code",
        ),
    ],
)
def test_a_refused_export_leaves_the_file_as_it_was(tmp_path, changes, error, message):
    file = tmp_path / "kernel"
    file.write_text("earlier")
    with pytest.raises(error, match=message):
        export_kernel(**{"kernel": copy, "signatures": [VECTORS], "output_file": file} | CUBIN | changes)
    assert file.read_text() == "earlier"


@pytest.mark.parametrize(
    ("annotation", "constraint", "need"),
    [
        (ct.Constant[int], ScalarConstraint(ct.int32), "a constant"),
        (ct.ScalarInt64, ScalarConstraint(ct.int32), "a ScalarConstraint of int64"),
        (ct.IndexedWithInt64, VECTOR, "an `index_dtype` of int64"),
        (Annotated[np.ndarray, ct.ArrayAnnotation(static_shape_dims=(0,))], VECTOR, "a `shape_constant` on axis 0"),
        (Annotated[list, ct.ListAnnotation(element=ct.IndexedWithInt64)], VECTOR, "a ListConstraint"),
        (tuple[ct.Constant[int], int], (1, 2, 3), "a tuple of 2 items"),
    ],
)
def test_a_constraint_that_contradicts_an_annotation(annotation, constraint, need):
    @ct.kernel
    def kernel(x: annotation):
        pass

    with pytest.raises(TypeError, match=f"parameter `x` calls for {need}"):
        exported(kernel, [signature(constraint)], **CUBIN)
