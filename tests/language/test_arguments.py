"""What a signature's facts become: in the kernel, and in the IR that back ends rely on."""

from typing import Annotated

import pytest

import cutile as ct
from cutile.base.constraints import ArrayConstraint, ListConstraint, ScalarConstraint
from cutile.frontend import build_ir
from cutile.ir import ops


def array(ndim=2, **facts):
    defaults = {
        "index_dtype": ct.int32,
        "stride_lower_bound_incl": 1,
        "alias_groups": (),
        "may_alias_internally": False,
    }
    return ArrayConstraint(ct.float32, ndim, **defaults | facts)


def only(kernel, kind):
    return [op for op in kernel.body.walk() if isinstance(op, kind)]


def test_parameters_carry_the_facts():
    def function(x, n):
        pass

    facts = array(base_addr_divisible_by=16, stride_divisible_by=(4, 1), shape_divisible_by=(1, 16), non_empty=True)
    parameters = build_ir(function, [facts, ScalarConstraint(ct.int64)]).parameters
    assert [(p.argument, p.divisible_by, p.minimum) for p in parameters] == [
        ("x", 16, None),
        *(("x", 1, 1), ("x", 16, 1)),
        *(("x", 4, 1), ("x", 1, 1)),
        ("n", 1, None),
    ]


def test_alias_groups_join_into_sets():
    def function(a, b, c, d, e):
        pass

    listed = ListConstraint(array(alias_groups=["y"]), alias_groups=(), elements_may_alias=True)
    constraints = [array(alias_groups=["x"]), listed, array(), array(alias_groups=["x", "y"]), array()]
    a, b, c, d, e = (p.alias_set for p in build_ir(function, constraints).parameters if p.value.dtype.pointee)
    assert a == b == d
    assert len({a, c, e}) == 3


def test_back_ends_see_constant_strides_and_permuted_arrays():
    def function(x):
        ct.load(x, (0, 0), (4, 8), order="F")
        ct.load(x.slice(0, 1, 3), (0, 0), (4, 8))
        ct.load(ct.Array.from_foreign(x.foreign_pointer, x.shape, x.strides), (0, 0), (4, 8))

    kernel = build_ir(function, [array(stride_constant=(None, 1), offsets_fit_int32=True)])
    permuted, sliced, foreign = (load.array for load in only(kernel, ops.Load))
    assert list(map(ops.constant_of, permuted.strides)) == [1, None]
    assert list(map(ops.constant_of, sliced.shape + sliced.strides)) == [2, None, None, 1]
    assert list(map(ops.constant_of, foreign.strides)) == [None, 1]
    assert [ref.offsets_fit_int32 for ref in (permuted, sliced, foreign)] == [True, True, False]
    assert not only(kernel, ops.Permute)


def test_only_annotated_extents_are_constants():
    def annotated(x: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(-1,))]):
        ct.arange(x.shape[1])

    def plain(x):
        ct.arange(x.shape[1])

    constraint = array(shape_constant=(None, 8))
    assert only(build_ir(annotated, [constraint]), ops.Iota)[0].result.shape == (8,)
    with pytest.raises(ct.TileTypeError, match=r"static_shape_dims=\(1,\)"):
        build_ir(plain, [constraint])


def test_the_error_for_a_run_time_shape_names_the_parameter():
    def function(n):
        ct.zeros((2 * n + 2,), ct.int32)

    with pytest.raises(ct.TileTypeError, match=r"annotate `n` with `ct.Constant\[int\]`"):
        build_ir(function, [ScalarConstraint(ct.int32)])


def test_narrow_indices_are_refused_only_along_an_extent_beyond_int32():
    def function(x):
        ct.gather(x, (ct.arange(4), ct.arange(4, dtype=ct.int64)))

    for wide_axes in ((), (1,)):
        assert only(build_ir(function, [array(index_dtype=ct.int64, wide_axes=wide_axes)]), ops.Gather)
    with pytest.raises(ct.TileTypeError, match="axis 0 exceeds int32"):
        build_ir(function, [array(index_dtype=ct.int64, wide_axes=(0,))])
