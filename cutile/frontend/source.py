"""Finds the syntax tree of a Python function, with the lines and columns that it has in its file."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import tokenize
from dataclasses import dataclass
from types import CodeType, FunctionType

from cutile.base import source_text
from cutile.base.errors import TileSyntaxError
from cutile.frontend.bytecode import was_compiled_from
from cutile.frontend.syntax import Definition, FunctionNode, read_definition

_NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}


@dataclass
class _Known:
    definition: Definition | None = None


def definition_of(function: FunctionType) -> Definition:
    """The text that Python compiled the function from. Text that was edited since is never taken for it."""
    code = function.__code__
    known = _known(code, code.co_filename, code.co_qualname)
    if known.definition is None:
        known.definition = read_definition(_find(function), code.co_filename)
    return known.definition


@functools.lru_cache(maxsize=4096)
def _known(code: CodeType, filename: str, qualified_name: str) -> _Known:
    """The cache's entry. Equal code objects can come from different files, and the key must not hold the function."""
    return _Known()


def _find(function: FunctionType) -> FunctionNode:
    code, has_text = function.__code__, False
    for lines in filter(None, source_text.versions(function)):
        has_text = True
        try:
            for node in _find_lambdas(code, lines) if code.co_name == "<lambda>" else [_find_def(code, lines)]:
                if node and was_compiled_from(code, _with_private_names_mangled(node, code.co_qualname)):
                    return node
        except (SyntaxError, tokenize.TokenError):
            continue
    if not has_text:
        raise TileSyntaxError(
            f"Cannot find the source of '{code.co_name}', which was defined in {code.co_filename}. Kernels are "
            "compiled from their source text: define it in a file, an IPython or Jupyter cell, or a doctest"
        )
    raise TileSyntaxError(
        f"Cannot find the source of '{code.co_name}' at line {code.co_firstlineno} of {code.co_filename}. "
        "If the file has changed since it was imported, reload the module and those that import from it, "
        "or restart Python"
    )


def _with_private_names_mangled(function: FunctionNode, qualified_name: str) -> FunctionNode:
    """Within class `A`, Python reads `__x` as `_A__x`."""
    classes = re.findall(r"(\w+)\.(?!<locals>)", qualified_name)
    if prefix := classes[-1].lstrip("_") if classes else "":
        for node in ast.walk(function):
            if node is not function and (field_name := _NAME_FIELDS.get(type(node))):
                name = getattr(node, field_name)
                if name.startswith("__") and not name.endswith("__"):
                    setattr(node, field_name, f"_{prefix}{name}")
    return function


def _find_def(code: CodeType, lines: list[str]) -> FunctionNode | None:
    """Parses the function alone, since a whole file takes far longer than compiling a kernel."""
    skipped = code.co_firstlineno - 1
    if skipped >= len(lines):
        return None
    text = "".join(inspect.getblock(lines[skipped:]))
    is_indented = re.match(r"([ \t]*\f)*+[ \t]", text)  # a form feed starts the count again
    header = "if True:" if is_indented else ""  # dedenting would move the columns
    for node in ast.walk(ast.parse(header + "\n" * skipped + text)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return node if node.name == code.co_name else None
    return None


def _find_lambdas(code: CodeType, lines: list[str]) -> list[ast.Lambda]:
    """Of the lambdas that start on the right line, the innermost whose body spans all the instructions.

    Python 3.12 gives the instructions of `lambda: 1` no span, so it may be any of them.
    """
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if column or end_column
    ]

    def spans_code(body: ast.expr) -> bool:
        first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return all(first <= start and end <= last for start, end in spans)

    candidates = [
        node
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno and spans_code(node.body)
    ]
    if spans or len(candidates) == 1:
        return candidates[-1:]
    has_columns = any(column is not None for _, _, column, _ in code.co_positions())  # not with `-X no_debug_ranges`
    return candidates if has_columns else []
