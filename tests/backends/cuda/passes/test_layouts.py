"""The algebra of layouts, and their assignment."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cutile as ct
from cutile.analysis.flat_bits import bits_of
from cutile.backends.cuda.assignment.conversions import verify_layouts
from cutile.backends.cuda.assignment.rules import rule_of
from cutile.backends.cuda.cuda_ops import ConvertLayout
from cutile.backends.cuda.layouts.bits import Index, image
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.shared import SharedLayout, exchange_offsets
from cutile.base.errors import TileInternalError
from cutile.ir import Op, TileType, Value, ops
from examples.science import diffusion
from tests.backends.cuda.passes.lowering import lowered, matrices, ops_of
from tests.backends.cuda.support import yardstick
from tests.backends.cuda.yardstick_arguments import PRODUCTS

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def layouts_of(size):
    return st.builds(Layout.blocked, st.just(size), st.just(64), st.permutations(bits_of(size - 1)), st.integers(0, 3))


@seeded
@given(st.sampled_from([1, 8, 64, 512]).flatmap(layouts_of))
def test_the_leaders_hold_each_element_once(layout):
    of_thread = dict(zip(bits_of(63), layout.threads, strict=True))
    firsts = [image(of_thread, thread) for thread in range(64) if not thread & layout.replicas]
    steps = map(sum, itertools.product(*((0, bit) for bit in layout.registers)))
    assert sorted(first ^ step for step in steps for first in firsts) == list(range(layout.extent + 1))


@seeded
@given(layouts_of(512), layouts_of(512), st.sampled_from([1, 2, 4, 8]))
def test_an_exchange_gives_each_element_its_own_bytes(writer, reader, size):
    offsets = exchange_offsets(writer, reader, size)
    assert sorted(image(offsets, flat) for flat in range(512)) == list(range(0, 512 * size, size))


@seeded
@given(st.lists(st.integers(0, 255), min_size=4, max_size=4), st.integers(0, 255), st.integers(0, 15))
def test_an_index_prints_as_the_xor_that_it_is(masks, constant, variable):
    expected = constant ^ image(dict(zip(bits_of(15), masks, strict=True)), variable)
    assert eval(str(Index.of("v", masks) ^ constant), {"v": variable}) == expected


def test_a_swizzled_column_of_vectors_meets_every_bank():
    layout = SharedLayout.in_panels(bits_of(63), bits_of(7 * 64), (), 2)
    assert sorted(image(layout.offsets, 64 * row) % 128 for row in range(8)) == list(range(0, 128, 16))


def test_attention_converts_nothing():
    assert ops_of(lowered(*PRODUCTS["attention"]).consumers, ConvertLayout) == []


def test_a_transposition_converts_once():
    assert len(ops_of(lowered(yardstick.transpose, (*matrices(2, np.float32), 64, 64)).consumers, ConvertLayout)) == 1


def test_a_stencil_converts_nothing():
    u, out = np.zeros((2, 8, 16, 256), np.float32)
    assert ops_of(lowered(diffusion.diffuse_kernel, (u, out, 0.1, 4, 4, 128)).consumers, ConvertLayout) == []


def test_an_op_on_tiles_needs_a_rule():
    @dataclass(eq=False)
    class Novel(Op):
        source: Value

    with pytest.raises(TileInternalError, match="'novel' has no layout rule"):
        rule_of(Novel(Value(TileType(ct.float32, (8,)))))


def test_a_missing_conversion_is_found():
    role = lowered(yardstick.transpose, (*matrices(2, np.float32), 64, 64)).consumers
    (conversion,) = ops_of(role, ConvertLayout)
    for op in ops_of(role, ops.Store | ops.Permute):
        op.replace_operands(lambda value: conversion.source if value is conversion.result else value)
    with pytest.raises(TileInternalError, match="Invalid layouts"):
        verify_layouts(role.kernel.body, role.layouts)
