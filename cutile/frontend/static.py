"""Compile-time evaluation: the keywords whose arguments real Python evaluates."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cutile.base import guards
from cutile.base.errors import (
    StaticException,
    TileError,
    TileStaticAssertionError,
    TileStaticEvalError,
    TileSyntaxError,
    TileTypeError,
)
from cutile.frontend import reachable
from cutile.frontend.frame import Frame, rule
from cutile.frontend.scopes import NOT_FOUND, Environment, find
from cutile.frontend.syntax import mentioned_names
from cutile.frontend.values import Poison, admit
from cutile.language.checks import advice_on_constants
from cutile.language.context import current_trace
from cutile.language.protocol import constant_of, describe, from_host
from cutile.language.static import static_assert, static_eval, static_exception, static_iter

MAX_ITEMS = 1000

_PARAMETERS: dict[Callable[..., Any], tuple[str, ...]] = {
    static_eval: ("expr",),
    static_assert: ("condition", "message"),
    static_iter: ("iterable",),
    static_exception: ("exc",),
}


def is_keyword(callee: object) -> bool:
    return isinstance(callee, FunctionType) and callee in _PARAMETERS


def keyword(environment: Environment, node: ast.expr) -> object:
    """The keyword that an expression calls, if it reaches one by a global name or through modules; else None."""
    callee = _host_object(environment, node.func) if isinstance(node, ast.Call) else None
    return callee if is_keyword(callee) else None


def _host_object(environment: Environment, node: ast.expr) -> object:
    if isinstance(node, ast.Name):
        value, is_from_host = find(environment, node.id)
        return value if is_from_host else None
    if isinstance(node, ast.Attribute) and isinstance(owner := _host_object(environment, node.value), ModuleType):
        return guards.read_attribute(owner, node.attr) if node.attr in vars(owner) else None
    return None


def evaluate_keyword(frame: Frame, form: object, node: ast.Call) -> Any:
    if form is static_eval:
        (expression,) = _arguments(static_eval, node)
        with _real_python(frame, static_eval, expression) as result:
            return admit(result, "The result of static_eval()")
    _assert(frame, *_arguments(static_assert, node))
    return None


def _assert(frame: Frame, condition: ast.expr, message: ast.expr | None = None) -> None:
    with _real_python(frame, static_assert, condition) as result:
        holds = constant_of(from_host(result))
    if not isinstance(holds, bool):
        raise TileTypeError(
            f"static_assert() needs a constant bool, not {describe(result)}; to check at run time, use 'assert'"
        )
    if holds:
        return
    text = ""
    if message:
        with _real_python(frame, static_assert, message) as explanation:
            text = "" if explanation is None else f": {explanation}"
    raise TileStaticAssertionError(f"Static assertion failed{text}")


def iterable(frame: Frame, node: ast.expr) -> Any:
    """What a `for` runs over. The items of a `static_iter` come as a tuple."""
    items = frame.visit(node, _static_items) if keyword(frame.scope, node) is static_iter else frame.evaluate(node)
    if isinstance(items, tuple):
        frame.compilation.spend(len(items))
    return items


def _static_items(frame: Frame, node: ast.Call) -> tuple[Any, ...]:
    (expression,) = _arguments(static_iter, node)
    with _real_python(frame, static_iter, expression) as source:
        try:
            iterator = iter(source)
        except TypeError:
            raise TileTypeError(f"static_iter() needs an iterable, not {describe(source)}") from None
        items = tuple(itertools.islice(iterator, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise TileStaticEvalError(f"static_iter() unrolls at most {MAX_ITEMS} items; loop with range()")
    try:
        return tuple(admit(item, f"Item {index} of static_iter()") for index, item in enumerate(items))
    except TileTypeError as error:
        raise TileStaticEvalError(error.message) from None


@rule(ast.Raise)
def _raise(frame: Frame, node: ast.Raise) -> None:
    assert isinstance(node.exc, ast.Call)
    (expression,) = _arguments(static_exception, node.exc)
    with _real_python(frame, static_exception, expression) as raised:
        exception = raised() if isinstance(raised, type) and issubclass(raised, BaseException) else raised
    if not isinstance(exception, BaseException):
        raise TileTypeError(f"static_exception() needs an exception, not {describe(exception)}")
    raise StaticException(_summary(exception)) from exception


def _arguments(form: Callable[..., Any], node: ast.Call) -> list[ast.expr]:
    names = _PARAMETERS[form]
    by_name = [given.value for given in node.keywords if given.arg == "iterable" and form is static_iter]
    arguments = node.args + by_name
    is_plain = len(by_name) == len(node.keywords) and not any(isinstance(given, ast.Starred) for given in arguments)
    if not is_plain or not 1 <= len(arguments) <= len(names):
        raise TileSyntaxError(f"Write this as {form.__name__}({', '.join(names)}), with plain positional arguments")
    return arguments


@contextlib.contextmanager
def _real_python(frame: Frame, form: Callable[..., Any], expression: ast.expr) -> Iterator[Any]:
    """Gives an expression's value. The `with` body may run more of the user's code, such as a generator's."""
    code, names = _compiled(expression, frame.definition.filename, frame.definition.name)
    found = {name: find(frame.scope, name)[0] for name in names}
    namespace = {name: v for name, v in found.items() if v is not NOT_FOUND and not isinstance(v, Poison)}
    trace = current_trace()
    trace.static_form = form.__name__
    try:
        with reachable.guarding(code, namespace):
            yield eval(code, namespace | {"__builtins__": builtins})
    except TileError:
        raise
    except Exception as exception:
        if isinstance(exception, NameError) and isinstance(poison := found.get(exception.name or ""), Poison):
            raise poison.error(f"Variable '{exception.name}'") from None
        advice = "".join(map(advice_on_constants, namespace.values())) if isinstance(exception, TypeError) else ""
        raise StaticException(_summary(exception) + advice) from _without_own_frames(exception)
    finally:
        trace.static_form = None


@functools.lru_cache(maxsize=1024)
def _compiled(expression: ast.expr, filename: str, function: str) -> tuple[CodeType, list[str]]:
    code = compile(ast.Expression(expression), filename, "eval", dont_inherit=True)
    return code.replace(co_name=function), mentioned_names(expression)


def _summary(exception: BaseException) -> str:
    return f"Exception was raised at compile time ({type(exception).__name__}: {exception})"


def _without_own_frames(exception: Exception) -> Exception:
    traceback = exception.__traceback__
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    return exception.with_traceback(traceback)
