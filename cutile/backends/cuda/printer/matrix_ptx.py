"""The tensor-core instructions, as C++ functions."""

from __future__ import annotations

from cutile.backends.cuda.printer.ptx import Function, asm, elements, function
from cutile.backends.cuda.printer.scalars import c_type
from cutile.backends.cuda.product_forms import PTX_TYPES, ProductForm
from cutile.base.dtypes import float32, float64, int32

_CONSTRAINTS = {float32: "f", float64: "d", int32: "r"}


def mma_sync(form: ProductForm, a_count: int, b_count: int, acc_count: int) -> Function:
    """The counts are of elements in one thread. A may come as words already."""
    d, a, b = (PTX_TYPES[tile.dtype] for tile in (form.acc, form.a, form.b))
    opcode = f"mma.sync.aligned.m{1 << form.m_bits}n8k{1 << form.k_bits}.row.col.{d}.{a}.{b}.{d}"
    parameters = f"{c_type(form.acc.dtype)}* d, const T* a, const {c_type(form.b.dtype)}* b"
    text, accumulators = f"{opcode} {{$0}}, {{$1}}, {{$2}}, {{$0}};", _accumulators(form, acc_count)
    if form.a.dtype is float64:
        factors = [elements("d", "a", a_count), elements("d", "b", b_count)]
        return function(opcode, parameters, asm(text, accumulators, factors))
    a_words, b_words = a_count >> form.word_bits, b_count >> form.word_bits
    return function(
        opcode,
        parameters,
        f"u32 x[{a_words}], y[{b_words}];",
        f"pack_words<{4 * a_words} / sizeof(T)>(x, a), pack_words<{b_count}>(y, b);",
        asm(text, accumulators, [elements("r", "x", a_words), elements("r", "y", b_words)]),
    )


def wgmma(
    form: ProductForm, acc_count: int, steps: int, a_transposed: bool | None, b_transposed: bool, *, is_fresh: bool
) -> Function:
    """One `asm` for all `steps` along K, which compiles faster. With `a_transposed` None, A is in registers.

    An accumulator that `is_fresh` is only an output. As an input too, NVVM 13.0 would carry it round the loop and copy
    it for a product that adds to it, and ptxas would wait for that copy.
    """
    types = ".".join(PTX_TYPES[tile.dtype] for tile in (form.acc, form.a, form.b))
    shape, in_registers = f"m64n{2 * acc_count}k{1 << form.k_bits}", a_transposed is None
    transposes = [str(int(flag)) for flag in (a_transposed, b_transposed) if flag is not None]
    signs = ["1", "1"] if form.a.dtype.is_float else []
    options = signs + transposes if form.a.dtype.size_bytes == 2 else signs
    a, b = elements("r", "a", 4 * steps) if in_registers else elements("l", "a", steps), elements("l", "b", steps)
    lines, inputs = [], []
    for step in range(steps):
        inputs += [a[4 * step : 4 * step + 4] if in_registers else [a[step]], [b[step]]]
        a_text = f"{{${2 * step + 1}}}" if in_registers else f"${2 * step + 1}"
        operands = ", ".join(["{$0}", a_text, f"${2 * step + 2}", "1" if step else "p", *options])
        lines.append(f"wgmma.mma_async.sync.aligned.{shape}.{types} {operands};")
    return function(
        f"wgmma.{shape}.{types}.{''.join(transposes)}.x{steps}{'.registers' * in_registers}{'.fresh' * is_fresh}",
        f"{c_type(form.acc.dtype)}* d, const {'u32' if in_registers else 'u64'}* a, const u64* b, bool accumulates",
        asm('"\n      "'.join(lines), _accumulators(form, acc_count, is_fresh), inputs, "accumulates"),
    )


def _accumulators(form: ProductForm, count: int, is_fresh: bool = False) -> list[list[str]]:
    return [elements(("=" if is_fresh else "+") + _CONSTRAINTS[form.acc.dtype], "d", count)]
