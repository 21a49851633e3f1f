import re
from pathlib import Path

import pytest

from cutile.backends.cuda import nvrtc, prelude


def test_only_what_the_code_reaches_is_emitted_and_dependencies_come_first():
    text = prelude.definitions_used_by('x = e5m2_to_f32(y); // exp2_ftz\nprintf("floor_div");')
    order = ["#define DEVICE", "float f16_to_f32(", "float e5m2_to_f32("]
    assert sorted(order, key=text.index) == order
    assert text.count("#define DEVICE") == 1
    assert "exp2_ftz" not in text
    assert "floor_div" not in text


def test_code_that_uses_nothing_gets_nothing():
    assert prelude.definitions_used_by("float x = fmaf(a, b, c);") == ""


def test_every_definition_can_be_reached_and_they_compile_together():
    everything = prelude.definitions_used_by(" ".join(sorted(prelude.reserved_names())))
    for path in Path(prelude.__file__).parent.glob("*.cuh"):
        for definition in re.split(r"(?m)^//: .*\n", path.read_text())[1:]:
            assert definition.strip() in everything
    for gpu_name in ("sm_75", "sm_90a"):
        assert nvrtc.compile_source(everything + 'extern "C" __global__ void empty() {}', gpu_name).cubin


@pytest.mark.parametrize("name", ["u32", "UNROLL", "bit_cast", "add_ftz", "new", "threadIdx", "expf", "y1", "float4"])
def test_reserved_names(name):
    assert name in prelude.reserved_names()


def test_the_preludes_local_names_are_free():
    assert not {"a", "x", "result", "pair", "T"} & prelude.reserved_names()
