"""Tells whether a syntax tree is the one that a code object was compiled from.

The tree is compiled again. Equal code cannot be demanded, since the rest of a file changes some instructions, and
import hooks add their own. What is compared is each name, constant and operator, with its place in the text.
"""

from __future__ import annotations
import __future__

import ast
import dis
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from cutile.frontend.syntax import FunctionNode

_OPERATORS = ("BINARY_", "UNARY_", "COMPARE_", "IS_", "CONTAINS_")
_ANYWHERE = (None,) * 4
"""The span of a call's keywords, which Python places according to what the file imports."""


class _Token(NamedTuple):
    span: tuple[Any, ...]  # first and last line, then first and last column
    meaning: str


def was_compiled_from(code: CodeType, node: FunctionNode) -> bool:
    try:
        twin = _compile(node, code)
    except RecursionError:  # Python compiles deeper text than trees, so nothing speaks against this one
        return True
    if twin == code:
        return True
    if _parameters(twin) != _parameters(code):
        return False
    written, running = set(_tokens(twin)), set(_tokens(code))
    nodes = [each for each in ast.walk(node) if isinstance(each, ast.expr | ast.stmt | ast.arg)]
    if any(not name.isidentifier() for each in nested_code(code) for name in each.co_names):
        # Only a hook can make such a name. pytest's does, and takes every assertion apart.
        asserts = [each for each in nodes if isinstance(each, ast.Assert)]
        lines = {line for each in asserts for line in range(each.lineno, (each.end_lineno or each.lineno) + 1)}
        written, running = ({token for token in each if token.span[0] not in lines} for each in (written, running))
    spans = {_ANYWHERE, *(token.span for token in written)}
    spans.update((each.lineno, each.end_lineno, each.col_offset, each.end_col_offset) for each in nodes)
    return written <= running and all(token.span in spans for token in running)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _compile(node: FunctionNode, like: CodeType) -> CodeType:
    """Compiles `node` inside a function that gives it the same free variables."""
    module = ast.parse(f"def enclosing({', '.join(like.co_freevars)}): pass")
    (enclosing,) = module.body
    assert isinstance(enclosing, ast.FunctionDef)
    if isinstance(node, ast.Lambda):
        enclosing.body = [ast.copy_location(ast.Expr(node), node)]
    else:
        is_global = node.name not in like.co_freevars  # or a recursive call would find it in a cell
        enclosing.body = [*[ast.copy_location(ast.Global([node.name]), node)] * is_global, node]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    while code.co_name != like.co_name or code.co_firstlineno != like.co_firstlineno:
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]  # after its defaults
    return code


def _parameters(code: CodeType) -> tuple[object, ...]:
    count = code.co_argcount + code.co_kwonlyargcount
    return code.co_posonlyargcount, code.co_argcount, code.co_varnames[:count]


def _tokens(outermost: CodeType) -> Iterator[_Token]:
    for code in nested_code(outermost):
        instructions = list(dis.get_instructions(code))
        for instruction, following in itertools.pairwise(instructions + instructions[:1]):
            name, value, span = instruction.opname, instruction.argval, tuple(instruction.positions or ())
            if isinstance(value, frozenset):
                value = sorted(map(repr, value))
            if name == "KW_NAMES" or following.opname == "CALL_KW":
                yield _Token(_ANYWHERE, repr(code.co_consts[instruction.arg or 0]))
            elif isinstance(value, CodeType):
                yield _Token(span, repr(_parameters(value)))
            elif "_IF_" in name:
                yield _Token(span, name.partition("_IF_")[2])
            elif name.startswith(_OPERATORS):
                yield _Token(span, f"{name} {value!r}")
            elif name.startswith(("LOAD_", "STORE_", "RETURN_CONST")) and value is not None:  # None may be implicit
                yield _Token(span, repr(value))
