"""A kernel that is made in the IR is cached, launched, tuned, inspected and exported like one from source."""

import dataclasses
import functools
import io
import pickle

import numpy as np
import pytest

import cutile as ct
from cutile.compilation import CallingConvention, KernelSignature, export_kernel
from cutile.compiler.definition import binary_parameters
from cutile.ir.rewriting import substitute
from tests.runtime.support import floats


@ct.kernel
def subtract(x, y, out, tile: ct.Constant[int] = 8):
    ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) - ct.load(y, ct.bid(0), tile))


def exchanged_ir(parameters, constraints):
    out, y, x, tile = constraints
    original = subtract.build_ir((x, y, out, tile))
    declared = binary_parameters(parameters, constraints)
    by_name = {parameter.value.name: parameter.value for parameter in declared}
    substitute(original.body, {old.value: by_name[old.value.name] for old in original.parameters})
    return dataclasses.replace(original, name="exchanged", parameters=declared)


@pytest.fixture
def exchanged():
    """`subtract`, with the parameters (out, y, x, tile)."""
    x, y, out, tile = subtract.definition.parameters
    return subtract.derive("exchanged", functools.partial(exchanged_ir, (out, y, x, tile)), (out, y, x, tile))


def test_it_is_launched_with_its_own_parameters(run, exchanged):
    out = floats(8)
    run(exchanged, 1, out, floats(8), 3 * floats(8))
    assert out.tolist() == (2 * floats(8)).tolist()


def test_a_variant_is_built_once():
    built = []
    twin = subtract.derive("twin", lambda constraints: built.append(constraints) or subtract.build_ir(constraints))
    for tile in 8, 8, 4, 8:
        ct.launch(None, 1, twin, (floats(8), floats(8), floats(8), tile))
    assert len(built) == 2


def test_a_refusal_names_its_own_parameter(exchanged):
    with pytest.raises(ValueError, match="Argument 'out' of kernel 'exchanged' is read-only"):
        ct.launch(None, 1, exchanged, (np.broadcast_to(floats(8), 8), floats(8), floats(8)))


def test_it_is_tuned(exchanged):
    tuned, out = ct.autotune({"tile": [4, 8]})(exchanged), floats(8)
    ct.launch(None, lambda config: 8 // config.tile, tuned, (out, floats(8), 3 * floats(8)))
    assert out.tolist() == (2 * floats(8)).tolist()


def test_it_is_inspected_and_exported(exchanged):
    args, file = (floats(8), floats(8), floats(8)), io.BytesIO()
    assert str(exchanged.inspect(args, arch="sm_80")).startswith("exchanged for sm_80")
    signature = KernelSignature.from_kernel_args(exchanged, args, CallingConvention.cutile_python_v1())
    export_kernel(exchanged, [signature], file, gpu_code="sm_80", output_format="cubin")
    assert b"exchanged_Kt1" in file.getvalue()


def test_it_is_pickled_with_its_hints(exchanged):
    copy, out = pickle.loads(pickle.dumps(exchanged.replace_hints(occupancy=2))), floats(8)
    ct.launch(None, 1, copy, (out, floats(8), 3 * floats(8)))
    assert (copy.options.occupancy, out[1]) == (2, 2)
