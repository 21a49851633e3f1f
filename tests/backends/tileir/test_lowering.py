import random
import re

import pytest

import cutile as ct
from cutile.backends import tileir
from cutile.backends.tileir import arithmetic, functions
from cutile.backends.tileir.lowering import LOWERINGS
from cutile.base.hints import Hints
from cutile.ir import Fn, ops
from cutile.ir.expansions import EXPANSIONS
from cutile.ir.printer import format_kernel
from cutile.passes import optimize
from tests.backends.tileir import sample
from tests.backends.tileir.sample import export, optimized, text_of
from tests.passes.test_equivalence import Generator
from tests.signatures import array

GPUS = ["sm_90", "sm_100", "sm_120"]
VECTOR = array(ct.float32)


def is_cubin(data):
    return data.startswith(b"\x7fELF")


def test_every_op_and_function_has_a_lowering():
    assert {*LOWERINGS, ops.Take} == set(ops.ALL_OPS)
    assert {*arithmetic.OPS, *arithmetic.PREDICATES, *functions.FLOAT_FUNCTIONS, *EXPANSIONS, Fn.NOT} == set(Fn)


def test_the_sample_holds_every_op_and_function():
    variants = [*(family[0] for family in sample.FAMILIES.values()), sample.NEEDS_13_4, sample.NEEDS_SM_100]
    used = [op for variant in variants for op in optimized(*variant).body.walk()]
    assert set(map(type, used)) == set(ops.ALL_OPS)
    assert {op.fn for op in used if isinstance(op, ops.Elementwise)} == set(Fn) - set(EXPANSIONS)


@pytest.mark.parametrize("family", sample.FAMILIES)
def test_every_variant_is_valid(family):
    """The disassembler verifies what it reads. The variants take the versions in turn."""
    for number, variant in enumerate(sample.FAMILIES[family] * (5 // len(sample.FAMILIES[family]) or 1)):
        assert text_of(*variant, bytecode_version=f"13.{number % 5 + 1}").count("entry @entry(") == 1


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("family", sample.FAMILIES)
def test_a_seeded_variant_assembles(family, gpu):
    chance = random.Random(f"{family} {gpu}")
    variant, version = chance.choice(sample.FAMILIES[family]), chance.choice(list(tileir.BytecodeVersion))
    assert is_cubin(tileir.assemble(export(*variant, gpu_code=gpu, bytecode_version=str(version)), gpu))


@pytest.mark.parametrize(
    ("variant", "gpu"), [*((sample.NEEDS_13_4, gpu) for gpu in GPUS), (sample.NEEDS_SM_100, "sm_100")]
)
def test_the_newest_features_assemble(variant, gpu):
    assert is_cubin(tileir.assemble(export(*variant, gpu_code=gpu), gpu))


@pytest.mark.parametrize(("seed", "capability"), [(0, (9, 0)), (1, (10, 0)), (2, (12, 0))])
def test_generated_programs_assemble_and_are_left_unchanged(seed, capability):
    kernel = Generator(seed).kernel()
    optimize(kernel)
    before = format_kernel(kernel)
    program = tileir.generate(kernel, capability, Hints())
    assert format_kernel(kernel) == before
    assert program.recipe.symbol.encode() in tileir.assemble(program.bytecode, program.gpu_name)


@ct.kernel
def copy_transposed(x, y):
    ct.store(y, (0, 0, 0), ct.load(x, (0, 0, 0), (2, 4, 8), order=(2, 0, 1), padding_mode=ct.PaddingMode.NEG_INF))


def test_a_view_keeps_the_arrays_own_order_of_axes():
    column_major = array(ct.float32, 3, stride_constant=(1, None, None))
    assert "strides=[1,?,?]>, dim_map=[2, 0, 1]>" in text_of(copy_transposed, column_major, array(ct.float32, 3))
    text = text_of(copy_transposed, array(ct.float32, 3), array(ct.float32, 3))
    assert "tile=(2x4x8), padding_value = neg_inf, tensor_view<?x?x?xf32, strides=[?,?,1]>, dim_map=[2, 0, 1]>" in text


@ct.kernel
def copy(x, y):
    ct.store(y, 0, ct.load(x, 0, 8, latency=3, allow_tma=False))


@pytest.mark.parametrize(
    ("stride", "op"),
    [
        ({"stride_lower_bound_incl": 0}, "load_view_tko"),
        ({"stride_constant": 3}, "load_view_tko"),
        ({"stride_lower_bound_incl": None}, "load_ptr_tko"),
        ({"stride_lower_bound_incl": None, "stride_constant": -1}, "load_ptr_tko"),
        ({"stride_constant": 0}, "load_ptr_tko"),
    ],
)
def test_reversed_and_broadcast_arrays_go_through_pointers(stride, op):
    source = array(ct.float32, **{"stride_constant": None} | stride)
    assert re.findall(r"load_\w+", text_of(copy, source, VECTOR)) == [op]


def test_the_signature_becomes_assumptions():
    text = text_of(copy, array(ct.float32, base_addr_divisible_by=64, shape_divisible_by=24), VECTOR)
    assert "assume div_by<64>, %arg0" in text
    assert re.search(r"(%\w+) = assume bounded<0, \?>, %arg1 .*\n.* = assume div_by<8>, \1 ", text)


def test_facts_survive_slices_and_loops():
    @ct.kernel
    def walk(x):
        for _ in range(ct.bid(0)):
            x = x.slice(0, 2, x.shape[0])
        ct.store(x, 0, ct.ones(4, x.dtype))

    text = text_of(walk, array(ct.float32, base_addr_divisible_by=16, shape_divisible_by=16))
    after_loop = text.partition("continue")[2]
    assert re.findall(r"div_by<\d+>|store_\w+", after_loop) == ["div_by<8>", "div_by<2>", "store_view_tko"]


@pytest.mark.parametrize(("version", "key"), [("13.2", "sm_120"), ("13.3", "default")])
def test_hints_on_accesses(version, key):
    text = text_of(copy, VECTOR, VECTOR, gpu_code="sm_120", bytecode_version=version)
    assert f"optimization_hints = <{key} = {{allow_tma = false, latency = 3}}>" in text


def test_hints_on_the_entry_point():
    kernel = copy.replace_hints(num_ctas=ct.ByTarget(sm_100=8, default=2), occupancy=4)
    assert "<default = {num_cta_in_cga = 2, occupancy = 4}, sm_100 = {num_cta_in_cga = 8}>" in text_of(
        kernel, VECTOR, VECTOR, gpu_code=None
    )
    old = text_of(kernel, VECTOR, VECTOR, gpu_code="sm_100", bytecode_version="13.2")
    assert "optimization_hints=<sm_100 = {num_cta_in_cga = 8, occupancy = 4}>" in old
    with pytest.raises(ct.TileUnsupportedFeatureError, match=r"num_worker_warps=16 needs Tile IR 13\.5"):
        export(copy.replace_hints(num_worker_warps=16), VECTOR, VECTOR, bytecode_version="13.4")


def test_a_loop_whose_counter_could_wrap_counts_iterations():
    @ct.kernel
    def strided(x, stop: ct.Constant[int]):
        for i in range(0, stop, 100):
            ct.atomic_add(x, 0, i)

    assert "step %cst_100_i32" in text_of(strided, VECTOR, 1000)
    assert "step %cst_1_i32" in text_of(strided, VECTOR, 2**31 - 1)


@pytest.mark.parametrize(
    ("variant", "options", "message", "line"),
    [
        (sample.NEEDS_13_4, {"bytecode_version": "13.3"}, r"`gdc_wait_tko` needs Tile IR 13\.4", "control_wait"),
        (sample.FAMILIES["casts"][0], {"gpu_code": "sm_80"}, "float8_e4m3fn needs sm_89 or later", "astype"),
        (sample.NEEDS_SM_100, {}, "float4_e2m1fn needs sm_100 or later", "ct.kernel|def scaled_product"),
        (
            (sample.casts, array(ct.float4_e2m1fn, stride_constant=0), VECTOR),
            {"gpu_code": None},
            "only by tile",
            "load",
        ),
    ],
)
def test_what_the_target_lacks_is_refused_at_its_line(variant, options, message, line):
    with pytest.raises(ct.TileUnsupportedFeatureError, match=message) as caught:
        export(*variant, **options)
    assert re.search(line, caught.value.loc.source_line)


def test_line_information_reaches_the_cubin():
    variant = sample.FAMILIES["casts"][0]
    assert b"sample.py" in tileir.assemble(export(*variant), "sm_90")
    assert b"sample.py" in tileir.assemble(export(*variant, debug_info="full"), "sm_90", debug_info="full")
    assert b"store_all" in export(*variant)  # an inlined function, whose name tileiras 13.5 does not pass on
    assert b"sample.py" not in export(*variant, debug_info="none")
