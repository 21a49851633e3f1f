import json
import math
import struct

import numpy as np
import pytest

import cutile as ct
from cutile.ir.printer import format_kernel
from cutile.ir.serialization import from_json, to_json
from cutile.ir.verifier import verify
from cutile.passes.absence import mask_absent_lanes
from tests.backends.tileir import sample
from tests.passes.test_equivalence import Generator


def through_text(content):
    return from_json(json.loads(json.dumps(to_json(content), allow_nan=False)))


@pytest.mark.parametrize("family", sample.FAMILIES)
def test_the_ir_of_every_family_of_ops_comes_back(family):
    for kernel, *constraints in sample.FAMILIES[family][:2]:
        original = sample.optimized(kernel, *constraints)
        copy = through_text(original)
        verify(copy)
        assert format_kernel(copy) == format_kernel(original)
        assert [str(op.location) for op in copy.body.walk()] == [str(op.location) for op in original.body.walk()]


def test_the_ops_that_only_later_passes_remove_come_back():
    @ct.inline_cuda("x + x")
    def doubled(x):
        return x + x

    @ct.kernel
    def kernel(x):
        ct.store(x, 0, doubled(ct.stop_gradient(ct.sort(ct.load(x, 0, 4)))))

    original = kernel.build_ir(kernel.constraints_for((np.zeros(3, np.float32),)))
    mask_absent_lanes(original)
    assert format_kernel(through_text(original)) == format_kernel(original)


def test_generated_programs_come_back():
    for seed in range(20):
        original = Generator(seed).kernel()
        assert format_kernel(through_text(original)) == format_kernel(original)


def test_floats_keep_their_bits_and_other_numbers_their_types():
    numbers = (-math.nan, math.inf, -0.0, 0.1)
    assert struct.pack("4d", *through_text(numbers)) == struct.pack("4d", *numbers)
    assert repr(through_text((True, 1, 2**64 - 1, 1j, None, [()]))) == repr((True, 1, 2**64 - 1, 1j, None, [()]))


@pytest.mark.parametrize("document", [{"class": "Popen", "args": "ls"}, {"class": "Iota", "new": 1}, {"value": 3}, {}])
def test_what_is_not_known_is_refused(document):
    with pytest.raises(ValueError, match="damaged, or from a later version"):
        from_json(document)
