"""What splitting tiles and masking absent lanes leave in the IR: above all, what they do not add."""

import io
from unittest import mock

import numpy as np
import pytest

import cutile as ct
from cutile.compilation import export_kernel
from cutile.frontend import build_ir
from cutile.ir import Block, Fn, ops
from cutile.ir.printer import format_kernel
from cutile.passes import Extents, optimize
from cutile.passes.pieces.covers import Covers
from tests.signatures import array, signature

MATRIX = array(ct.float16, 2)


def optimized(function, **options):
    kernel = build_ir(function, signature(*[MATRIX] * function.__code__.co_argcount).parameters)
    optimize(kernel, **{"extents": Extents.PIECES} | options)
    return kernel


def found(block, op_class):
    return [op for op in block.walk() if isinstance(op, op_class)]


def selects(block):
    return [op for op in found(block, ops.Elementwise) if op.fn is Fn.SELECT]


def test_a_cover_is_a_few_aligned_pieces_with_little_padding():
    covers = Covers(Block())
    for extent in range(1, 3000):
        pieces = covers.of(extent)
        assert [piece.start for piece in pieces] + [extent] == [0] + [piece.stop for piece in pieces]
        assert all(piece.size.bit_count() == 1 and piece.start % piece.size == 0 for piece in pieces)
        assert len(pieces) <= 3 and not any(piece.is_padded for piece in pieces[:-1])
        assert sum(piece.size for piece in pieces) <= max(extent + 3, extent * 8 / 7)


def matmul(a, b, c, **padding):
    total = ct.zeros((128, 192), ct.float32)
    for k in range(ct.cdiv(a.shape[1], 80)):
        left = ct.load(a, (ct.bid(0), k), (128, 80), **padding)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (80, 192), **padding), total)
    ct.store(c, (ct.bid(0), ct.bid(1)), total.astype(c.dtype))


def test_a_product_covers_its_real_extents_and_needs_no_mask():
    plain = optimized(lambda a, b, c: matmul(a, b, c))
    assert [op.b.shape for op in found(plain.body, ops.Mma)] == [(64, 128), (16, 128), (64, 64), (16, 64)]
    assert not selects(plain.body) and not found(plain.body, ops.Gather | ops.Take)
    zero_padded = optimized(lambda a, b, c: matmul(a, b, c, padding_mode="ZERO"))
    assert format_kernel(plain) == format_kernel(zero_padded).replace(", padding=ZERO", "")


def test_whole_tiles_branch_around_their_masks():
    def attend(q, k, out):
        query, total = ct.load(q, (0, 0), (64, 64)), ct.zeros((64, 64), ct.float32)
        for j in range(ct.cdiv(k.shape[0], 64)):
            keys = ct.load(k, (j, 0), (64, 64))
            scores = query @ keys.T
            total = ct.mma(ct.exp(scores - ct.max(scores, 1, keepdims=True)), keys, total)
        ct.store(out, (0, 0), total.astype(out.dtype))

    body = optimized(attend).body
    (branch,) = found(body, ops.If)
    assert [op for op in selects(body) if op.result.shape] == selects(branch.otherwise) != []


def test_slices_of_a_halo_are_loads():
    def differences(u, out):
        t = u.tiled_view((10, 66), traversal_steps=(8, 64)).load((ct.bid(0), ct.bid(1))).astype(ct.float32)
        ct.store(out, (ct.bid(0), ct.bid(1)), (t[2:, 1:-1] - t[:-2, 1:-1]).astype(out.dtype))

    body = optimized(differences).body
    assert [op.result.shape for op in found(body, ops.Load)] == [(8, 64)] * 2
    assert not found(body, ops.Take | ops.Extract)


@pytest.mark.parametrize(
    "options",
    [{"output_format": "cubin"}, {"output_format": "tileir_bytecode", "bytecode_version": "13.1"}],
    ids=["cubin", "bytecode"],
)
def test_any_extent_can_be_exported(options):
    @ct.kernel
    def kernel(x, out):
        t = ct.load(x, (ct.bid(0), 0), (3, 20), offset=(0, -1))
        ct.store(out, (ct.bid(0), 0), ct.cat((ct.cumsum(t, 1)[:, 1:], ct.max(t, 1, keepdims=True)), 1))

    export_kernel(kernel, [signature(MATRIX, MATRIX)], file := io.BytesIO(), gpu_code="sm_90", **options)
    assert b"kernel" in file.getvalue()


@pytest.mark.parametrize(
    "hide",
    [
        lambda t, i, n: ct.where(i < n, t, 0),
        lambda t, i, n: ct.where(i[:, None] + n < i, 0, t),
        lambda t, i, n: ct.where((n - 3 * i >= 0) & ~(i + (2**31 - 40) < n), t, 0),
    ],
    ids=["length", "causal", "wrapping"],
)
def test_a_branch_around_a_written_mask_changes_no_result(hide):
    def masked_sum(x, out):
        total = ct.zeros((16, 16), ct.float32)
        for j in range(4):
            tile = ct.load(x, (0, 0), (16, 16), padding_mode="ZERO")
            total = ct.mma(hide(-tile, j * 16 + ct.arange(16), 45 * ct.bid(0) - 5), tile, total)
        ct.store(out, (ct.bid(0), 0), total.astype(out.dtype))

    (branch,) = found(optimized(masked_sum).body, ops.If)
    assert not selects(branch.then)
    x, out = np.random.default_rng(0).integers(-2, 3, (16, 16)).astype(np.float16), np.zeros((96, 16), np.float16)
    ct.launch(None, 6, ct.kernel(masked_sum), (x, out))
    with mock.patch.object(ct, "where", np.where):
        lanes = np.arange(64, dtype=np.int32).reshape(4, 16)
        expected = [sum(hide(-x, i, 45 * block - 5) @ x for i in lanes) for block in range(6)]
    np.testing.assert_array_equal(out, np.vstack(expected))


def test_a_product_of_shortened_factors_leaves_out_what_was_cut_off(run):
    @ct.kernel
    def gram(x, out):
        rows = ct.load(x, (0, 0), (48, 4), padding_mode="ZERO")[:, :3]
        ct.store(out, (0, 0), rows @ rows.T)

    x, out = np.random.default_rng(0).integers(1, 4, (48, 4)).astype(np.float32), np.zeros((48, 48), np.float32)
    run(gram, 1, x, out)
    np.testing.assert_array_equal(out, x[:, :3] @ x[:, :3].T)


def test_a_mask_does_not_repeat_a_gather_after_a_write(run):
    @ct.kernel
    def totals(table, x, out):
        lanes = ct.arange(8)
        old = ct.gather(table, lanes)
        ct.scatter(table, lanes, 100)
        total, _ = ct.reduce((old, ct.load(x, 0, 8)), 0, lambda a, b, c, d: (a + c, b + d), (0, 0))
        ct.store(out, 0, total)

    run(totals, 1, np.ones(8, np.int32), np.ones(5, np.int32), out := np.zeros(1, np.int32))
    assert out == 5


def test_a_word_that_the_edge_cuts_is_left_out_of_a_sum(run):
    @ct.kernel
    def checksum(data, out):
        ct.store(out, 0, ct.sum(ct.unpack_from_bytes(ct.load(data, 0, 16), ct.int32)))

    run(checksum, 1, np.uint8([1, 0, 0, 0, 1, 0, 0, 0, 9, 0]), out := np.zeros(1, np.int32))
    assert out == 2
