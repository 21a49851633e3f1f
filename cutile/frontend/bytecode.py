"""Tells whether a syntax tree is the one that a code object was compiled from.

The tree is compiled again. Equal code cannot be demanded, since the rest of a file changes some instructions, and
import hooks add their own. What is compared is each name, constant and operator, with its place in the text, and which
of them can run after which.
"""

from __future__ import annotations
import __future__

import ast
import dis
import itertools
from collections.abc import Iterator, Set
from types import CodeType
from typing import Any, NamedTuple

from cutile.frontend.syntax import FunctionNode

_OPERATORS = ("BINARY_", "UNARY_", "COMPARE_", "IS_", "CONTAINS_")
_ENDINGS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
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
    written, running = _tokens(twin), _tokens(code)
    nodes = [each for each in ast.walk(node) if isinstance(each, ast.expr | ast.stmt | ast.arg)]
    if any(not name.isidentifier() for each in nested_code(code) for name in each.co_names):
        # Only a hook can make such a name. pytest's does, and takes every assertion apart.
        asserts = [each for each in nodes if isinstance(each, ast.Assert)]
        lines = {line for each in asserts for line in range(each.lineno, (each.end_lineno or each.lineno) + 1)}
        written, running = ({token for token in each if token.span[0] not in lines} for each in (written, running))
    spans = {_ANYWHERE, *(token.span for token in written)}
    spans.update((each.lineno, each.end_lineno, each.col_offset, each.end_col_offset) for each in nodes)
    if not (written <= running and all(token.span in spans for token in running)):
        return False
    names = {each.id for each in nodes if isinstance(each, ast.Name)}
    names.update(each.attr for each in nodes if isinstance(each, ast.Attribute))
    if _names(code) - _names(twin) - names:  # a hook has added calls, and perhaps paths
        return _successions(twin, written) <= _successions(code, written)
    return _successions(twin, running) == _successions(code, running)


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
        enclosing.body = [node]
        if node.name not in like.co_freevars:  # it is global, and a recursive call must not find it in a cell
            enclosing.body.insert(0, ast.copy_location(ast.Global([node.name]), node))
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    while code.co_name != like.co_name or code.co_firstlineno != like.co_firstlineno:
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]  # after its defaults
    return code


def _parameters(code: CodeType) -> tuple[object, ...]:
    count = code.co_argcount + code.co_kwonlyargcount
    return code.co_posonlyargcount, code.co_argcount, code.co_varnames[:count]


def _names(outermost: CodeType) -> set[str]:
    return {name for code in nested_code(outermost) for name in code.co_names}


def _tokens(outermost: CodeType) -> set[_Token]:
    return {token for code in nested_code(outermost) for _, token in _instructions(code) if token}


def _successions(outermost: CodeType, among: Set[_Token]) -> set[tuple[_Token | None, _Token | None]]:
    """The pairs of tokens that can run with no other in between. None is the start or the end of a function."""
    pairs: set[tuple[_Token | None, _Token | None]] = set()
    for code in nested_code(outermost):
        listing = _instructions(code)
        positions = {instruction.offset: position for position, (instruction, _) in enumerate(listing)}
        pending: list[tuple[_Token | None, int]] = [(None, 0)]
        seen = set()
        while pending:
            if (state := pending.pop()) in seen:
                continue
            seen.add(state)
            last, position = state
            instruction, token = listing[position]
            on_jump = last
            if token and token in among:
                pairs.add((last, token))
                last, on_jump = token, token._replace(meaning=f"{token.meaning}, taken")
            if instruction.opcode in dis.hasjrel:
                pending.append((on_jump, positions[instruction.argval]))
            if instruction.opname in _ENDINGS:
                pairs.add((last, None))
            elif not instruction.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")):
                pending.append((last, position + 1))
    return pairs


def _instructions(code: CodeType) -> list[tuple[dis.Instruction, _Token | None]]:
    listing = list(dis.get_instructions(code))
    return [(each, _token(code, each, following)) for each, following in itertools.pairwise(listing + listing[:1])]


def _token(code: CodeType, instruction: dis.Instruction, following: dis.Instruction) -> _Token | None:
    name, value, span = instruction.opname, instruction.argval, tuple(instruction.positions or ())
    if isinstance(value, frozenset):
        value = sorted(map(repr, value))
    if name == "KW_NAMES" or following.opname == "CALL_KW":
        return _Token(_ANYWHERE, repr(code.co_consts[instruction.arg or 0]))
    if isinstance(value, CodeType):
        return _Token(span, repr(_parameters(value)))
    if "_IF_" in name:
        return _Token(span, name.partition("_IF_")[2])
    if name.startswith(_OPERATORS):
        return _Token(span, f"{name} {value!r}")
    is_named = name.startswith(("LOAD_", "STORE_", "RETURN_CONST")) and value is not None  # None may be implicit
    return _Token(span, repr(value)) if is_named else None
