"""A user's own PTX or CUDA. Each result of a snippet becomes a small C++ function, and NVRTC merges their twins."""

from __future__ import annotations

import hashlib
import json

from cutile.backends.cuda import prelude
from cutile.backends.cuda.printer.arithmetic import compute
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.backends.cuda.printer.ptx import Function, constraint_of
from cutile.backends.cuda.printer.scalars import c_type
from cutile.base.dtypes import DType, float32, float64
from cutile.ir.inline_code import InlineCode, Snippet


@lower.register
def _inline_code(op: InlineCode, p: Printer) -> None:
    function, inputs = _function(op.snippet, op.which), [p[value] for value in op.inputs]
    p.entry.functions[function.name] = function.definition
    compute(p, op.result, lambda index: f"{function.name}({', '.join(bare(each.at(index)) for each in inputs)})")


def trial_of(snippet: Snippet) -> str:
    """A translation unit that compiles only if the snippet does."""
    function = _function(snippet, 0)
    parameters = "".join(f", {c_type(dtype)} x{i}" for i, (_, dtype) in enumerate(snippet.parameters))
    call = f"{function.name}({', '.join(f'x{i}' for i in range(len(snippet.parameters)))})"
    entry = f'extern "C" __global__ void trial({c_type(snippet.results[0])}* out{parameters}) {{ *out = {call}; }}\n'
    return prelude.definitions_used_by(function.definition + entry) + function.definition + entry


def _function(snippet: Snippet, which: int) -> Function:
    names = [f"x{i}" if snippet.is_ptx else name for i, (name, _) in enumerate(snippet.parameters)]
    parameters = ", ".join(
        f"{c_type(dtype)} {name}" for name, (_, dtype) in zip(names, snippet.parameters, strict=True)
    )
    body = _asm(snippet, which) if snippet.is_ptx else f"  return (\n{snippet.text}\n  );\n"
    name = "ptx_inline_" + hashlib.sha256(repr((snippet, which)).encode()).hexdigest()[:12]
    return Function(name, f"DEVICE {c_type(snippet.results[which])} {name}({parameters}) {{\n{body}}}\n")


def _asm(snippet: Snippet, which: int) -> str:
    """Braces keep the registers that a snippet declares apart from those of its other copies."""
    declarations = "".join(f"  {c_type(dtype)} y{i};\n" for i, dtype in enumerate(snippet.results))
    outputs = ", ".join(f'"={_constraint(dtype)}"(y{i})' for i, dtype in enumerate(snippet.results))
    inputs = ", ".join(f'"{_constraint(dtype)}"(x{i})' for i, (_, dtype) in enumerate(snippet.parameters))
    text = json.dumps(f"{{ {snippet.text}\n}}" if "//" in snippet.text else f"{{ {snippet.text} }}")
    return f"{declarations}  asm({text} : {outputs} : {inputs});\n  return y{which};\n"


def _constraint(dtype: DType) -> str:
    return {float32: "f", float64: "d"}.get(dtype) or constraint_of(dtype.size_bytes)
