"""Finds the syntax tree of a Python function, with the lines and columns that it has in its file."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import tokenize
from types import CodeType, FunctionType

from cutile.base.errors import TileSyntaxError
from cutile.frontend.syntax import Definition, FunctionNode, read_definition


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)  # for modules imported from an archive
    return _definition(code, code.co_filename)


@functools.lru_cache(maxsize=4096)
def _definition(code: CodeType, filename: str) -> Definition:
    """The file's name is part of the key because equal code objects can come from different files."""
    linecache.checkcache(filename)
    # IPython and doctest have no files, but serve their cells through `linecache` too.
    lines = linecache.getlines(filename)
    if not lines:
        raise TileSyntaxError(
            f"Cannot find the source of '{code.co_name}', which was defined in {filename}. Kernels are compiled from "
            "their source text: define it in a file, an IPython or Jupyter cell, or a doctest"
        )
    try:
        node = _find_lambda(code, lines) if code.co_name == "<lambda>" else _find_def(code, lines)
    except (SyntaxError, tokenize.TokenError):
        node = None
    if node is None:
        raise TileSyntaxError(
            f"Cannot find the source of '{code.co_name}' at line {code.co_firstlineno} of {filename}. "
            "If the file has changed since it was imported, reload the module or restart Python"
        )
    return read_definition(node, filename)


def _find_def(code: CodeType, lines: list[str]) -> FunctionNode | None:
    """Parses the function alone, since a whole file takes far longer than compiling a kernel."""
    skipped = code.co_firstlineno - 1
    if skipped >= len(lines):
        return None
    text = "".join(inspect.getblock(lines[skipped:]))
    header = "if True:" if text[:1].isspace() else ""  # dedenting would move the columns
    for node in ast.walk(ast.parse(header + "\n" * skipped + text)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return node if node.name == code.co_name else None
    return None


def _find_lambda(code: CodeType, lines: list[str]) -> FunctionNode | None:
    """Of the lambdas that start on the right line, the innermost whose body spans all the instructions."""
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
    is_certain = len(candidates) == 1 or (candidates and spans)  # `-X no_debug_ranges` leaves no columns
    return candidates[-1] if is_certain else None
