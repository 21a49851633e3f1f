import dataclasses
import math

import pytest

from cutile.base.constraints import (
    ArrayConstraint,
    ConstantConstraint,
    DataclassConstraint,
    ListConstraint,
    MulticastArrayConstraint,
    ScalarConstraint,
    TupleConstraint,
)
from cutile.base.dtypes import float32, int8, int32, pointer_to
from tests.signatures import array


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object
    second: object


def test_one_fact_stands_for_every_axis_and_all_read_back_as_tuples():
    constraint = array(float32, 2, stride_constant=None, shape_divisible_by=16, stride_divisible_by=[4, 2])
    assert constraint.stride_lower_bound_incl == (0, 0)
    assert constraint.shape_divisible_by == (16, 16)
    assert constraint.stride_divisible_by == (4, 2)
    assert constraint.shape_constant == (None, None)


def test_a_constant_resets_its_bound_and_divisor():
    facts = {"stride_constant": [None, 8], "shape_constant": [32, None]}
    constraint = array(float32, 2, stride_divisible_by=4, shape_divisible_by=16, **facts)
    assert constraint.stride_lower_bound_incl == (0, None)
    assert constraint.stride_divisible_by == (4, 1)
    assert constraint.shape_divisible_by == (1, 16)
    assert dataclasses.replace(constraint) == constraint


@pytest.mark.parametrize(
    ("facts", "error", "message"),
    [
        ({"dtype": float}, TypeError, "numeric dtype"),
        ({"dtype": pointer_to(int32)}, TypeError, "numeric dtype"),
        ({"ndim": -1}, ValueError, "`ndim` must be at least 0"),
        ({"index_dtype": int8}, ValueError, "int32, uint32 or int64"),
        ({"alias_groups": "ab"}, TypeError, "list or a tuple"),
        ({"alias_groups": [1]}, TypeError, r"alias_groups\[0\]"),
        ({"shape_divisible_by": [16]}, ValueError, "has 1 items, but the array has 2 axes"),
        ({"shape_divisible_by": [None, 1]}, TypeError, "must be an int"),
        ({"stride_divisible_by": 0}, ValueError, "at least 1"),
        ({"base_addr_divisible_by": True}, TypeError, "must be an int"),
        ({"shape_constant": [None, -3]}, ValueError, "at least 0"),
        ({"stride_constant": [None, -3]}, ValueError, "less than the lower bound 0"),
        ({"stride_constant": [None, 3], "stride_divisible_by": 2}, ValueError, "not divisible by 2"),
        ({"shape_constant": [4, 0], "non_empty": True}, ValueError, "contradicts `non_empty`"),
    ],
)
def test_bad_array_facts_are_refused(facts, error, message):
    required = {"index_dtype": int32, "stride_lower_bound_incl": 0, "alias_groups": (), "may_alias_internally": False}
    with pytest.raises(error, match=message):
        ArrayConstraint(**{"dtype": float32, "ndim": 2, **required, **facts})


def test_constants_compare_by_type_and_bits():
    values = [1, 1.0, True, 0.0, -0.0, math.nan, "1", None, int32]
    assert len({ConstantConstraint(value) for value in values}) == len(values)
    assert ConstantConstraint(float("nan")) == ConstantConstraint(math.nan)


def test_bare_values_stand_for_constraints():
    scalar = ScalarConstraint(int8)
    inner = DataclassConstraint(Pair, [ConstantConstraint(2), scalar])
    assert TupleConstraint([(None,), Pair(2, scalar)]).items == (TupleConstraint([ConstantConstraint(None)]), inner)
    assert DataclassConstraint.create(Pair, second=scalar, first=2) == inner


@pytest.mark.parametrize(
    "make",
    [
        lambda: ScalarConstraint(int),
        lambda: ConstantConstraint((1, 2)),
        lambda: TupleConstraint([[1]]),
        lambda: DataclassConstraint(int, []),
        lambda: DataclassConstraint(Pair, [1]),
        lambda: DataclassConstraint.create(Pair, first=1, third=2),
        lambda: MulticastArrayConstraint(ScalarConstraint(int8)),
        lambda: ListConstraint(ScalarConstraint(int8), alias_groups=(), elements_may_alias=False),
    ],
)
def test_arguments_of_the_wrong_kind_are_type_errors(make):
    with pytest.raises(TypeError):
        make()
