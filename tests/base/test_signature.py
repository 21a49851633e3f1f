import dataclasses
import enum

import pytest

from cutile.base import dtypes
from cutile.base.constraints import ListConstraint, MulticastArrayConstraint, ScalarConstraint
from cutile.base.dtypes import float16, float32, int8, int64, uint32
from cutile.base.signature import CallingConvention, demangle_kernel_name, mangle_kernel_name
from tests.signatures import array, signature


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


Colour.__module__ = Box.__module__ = "m"


def listed(element, groups=(), may_alias=False):
    return ListConstraint(element, alias_groups=groups, elements_may_alias=may_alias)


def in_groups(*numbers):
    return array(float32, 0, alias_groups=[f"group{number}" for number in numbers])


EVERY_AXIS_FACT = array(
    float32,
    3,
    shape_divisible_by=[16, 1, 16],
    stride_divisible_by=[8, 8, 1],
    shape_constant=[None, 1, None],
    base_addr_divisible_by=16,
    index_dtype=int64,
    may_alias_internally=True,
)

CODES = {
    "": (),
    "_A1f16_1i16t1_p16": (array(float16, shape_divisible_by=16, base_addr_divisible_by=16),),
    "_A3f32_2s1_3v8l0_4t1_5i16_p16iw": (EVERY_AXIS_FACT,),
    "_A2f32_2t_3": (array(float32, 2, stride_constant=[None, -3], stride_lower_bound_incl=None),),
    "_A1i8_1t1_uno": (array(int8, index_dtype=uint32, non_empty=True, offsets_fit_int32=True),),
    "_A0f32_g0_A0f32_g0g1_A0f32_g1": (in_groups(0), in_groups(0, 1), in_groups(1)),
    "_Lg0iA0f32_Lg0A0f32": (listed(in_groups(), ["group0"], True), listed(in_groups(), ["group0"])),
    "_LA0f32_g0_A0f32_g0": (listed(in_groups(0)), in_groups(0)),
    "_Am1f32_1t1": (MulticastArrayConstraint(array(float32)),),
    "_T4I1A1f32_1t1T0F4004000000000000_I_3_B1": ((1, array(float32), (), 2.5), -3, True),
    "_Cn__Cd_f8m3fn_Sb8": (None, dtypes.float8_e4m3fn, ScalarConstraint(dtypes.bool_)),
    "_Cs_a___k_20_e9_u20ac_w0001f600_z": ("a_K é€😀",),
    "_Ce_m_zColour_zRED_z_Dm_zBox_z1Si8": (Colour.RED, Box(ScalarConstraint(int8))),
}


@pytest.mark.parametrize("code", CODES)
def test_names_are_mangled_and_read_back(code):
    mangled = signature(*CODES[code]).with_mangled_symbol("my_Kernel")
    assert mangled.symbol == "my_Kernel_Kt3" + code
    read_back = demangle_kernel_name(mangled.symbol, allowed_dataclasses=[Box], allowed_enums=[Colour])
    assert read_back == ("my_Kernel", mangled)


def test_groups_are_numbered_in_hex_by_first_use():
    parameters = [array(float32, 0, alias_groups=[f"z{-(n // 2)}"]) for n in range(24)]
    symbol = mangle_kernel_name("k", signature(*parameters))
    assert symbol.endswith("_ga_A0f32_gb_A0f32_gb")
    assert demangle_kernel_name(symbol)[1].parameters[-1].alias_groups == ("group11",)


@pytest.mark.parametrize(
    "symbol",
    [
        *("k", "k_Kt4", "k_Kt1I1", "k_Kt1_", "k_Kt1_X", "k_Kt1_Sf17", "k_Kt1_F00", "k_Kt1_T0", "k_Kt2_T2I1"),
        *("k_Kt1_A1f32_2t1", "k_Kt1_A1f32_1i0", "k_Kt1_A0f32_g0", "k_Kt3_Cs_abc", "k_Kt3_Cs__w00ffffff_z"),
        *("k_Kt3_Dm_zBox_z1I1", "k_Kt3_Ce_m_zColour_zBLUE_z", pytest.param("k_Kt2_" + "T1" * 5000, id="deep")),
    ],
)
def test_malformed_symbols_and_unlisted_classes_are_value_errors(symbol):
    with pytest.raises(ValueError, match="Cannot demangle"):
        demangle_kernel_name(symbol, allowed_enums=[Colour])


def test_a_dtype_with_no_code_needs_a_symbol():
    with pytest.raises(ValueError, match="give the signature a symbol"):
        mangle_kernel_name("k", signature(array(dtypes.float4_e2m1fn)))


@pytest.mark.parametrize(
    ("parameter", "version"),
    [((1,), 2), (array(int8, shape_constant=4), 2), (Box(1), 3), ((None,), 3), ("a", 3), (Colour.RED, 3), (int8, 3)],
)
def test_a_convention_refuses_newer_features(parameter, version):
    signature(parameter, version=version)
    with pytest.raises(ValueError, match=f"version >= {version} is required"):
        signature(parameter, version=version - 1)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ([in_groups(0), in_groups()], "only once"),
        ([in_groups(0, 0)], "listed twice"),
        ([in_groups(0), listed(in_groups(), ["group0"])], "shared by a list and an array"),
    ],
)
def test_bad_alias_groups_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        signature(*parameters)


def test_conventions():
    second = CallingConvention.cutile_python_v2()
    assert (second.name, second.version, second.code) == ("cutile_python_v2", 2, "t2")
    assert CallingConvention.from_code("t2") == second != CallingConvention.cutile_python_v3()
    with pytest.raises(ValueError, match="Unknown calling convention"):
        CallingConvention.from_code("t0")
