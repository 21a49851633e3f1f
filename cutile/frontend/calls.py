"""Calls: what each kind of callee means, and the inlining of Python functions."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from cutile.base import guards
from cutile.base.errors import TileRecursionError, TileSyntaxError, TileTypeError, UnsupportedCallError
from cutile.frontend import builtins, records, static
from cutile.frontend.frame import Compilation, Frame
from cutile.frontend.paths import RESULT, Exit, Path, Slot, State
from cutile.frontend.scopes import Closure, HostScope, Scope, Variables, freeze
from cutile.frontend.source import definition_of
from cutile.frontend.subset import check_subset
from cutile.frontend.values import UNSET, BoundMethod, FrontEndObject, Poison, admit, give_name, is_record
from cutile.language.function import CALLABLE_IN_KERNELS
from cutile.language.protocol import KernelObject, as_operation, describe
from cutile.language.structure import STATIC

MAX_FRAMES = 1000

_LIBRARIES = ("numpy", "scipy", "cupy")
"""Inlining one of their functions that has no meaning in the language would only fail somewhere inside it."""

# Every function that `contextmanager` returns has the same code.
_MANAGER_FACTORY_CODE = contextlib.contextmanager(lambda: iter(())).__code__


@dataclass(frozen=True, eq=False)
class ContextManager(FrontEndObject):
    """A call of a `contextlib.contextmanager` function, which waits for its `with`."""

    generator: Closure
    arguments: Variables
    identity: object = field(metadata=STATIC, default_factory=object)  # survives joins, to tell a second use


def call(frame: Frame, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result is poison if its type depends on the path taken."""
    compilation = frame.compilation
    if isinstance(callee, BoundMethod):
        return call(frame, callee.function, (callee.receiver, *args), kwargs)
    if isinstance(callee, Closure):
        return inline(compilation, callee, bind(callee, args, kwargs))
    if static.is_keyword(callee):
        name = callee.__name__
        raise TileSyntaxError(f"{name}() must be called directly, as ct.{name}(...), and not through a variable")
    if operation := as_operation(callee):
        return operation(*args, **kwargs)
    if isinstance(callee, type) and dataclasses.is_dataclass(callee) and not issubclass(callee, KernelObject):
        return records.make_record(frame, callee, args, kwargs)
    if isinstance(callee, enum.EnumType):
        return records.enum_member(callee, args, kwargs)  # type: ignore[arg-type]
    if is_record(callee) and callable(callee):
        return call(frame, guards.read_attribute(type(callee), "__call__"), (callee, *args), kwargs)
    if builtin := builtins.find(callee):
        return builtin(frame, args, kwargs)
    if not isinstance(callee, FunctionType) or str(callee.__module__).partition(".")[0] in _LIBRARIES:
        raise _not_callable(callee)
    if callee in CALLABLE_IN_KERNELS:
        return call(frame, _undecorated(callee), args, kwargs)
    if callee.__code__ is _MANAGER_FACTORY_CODE:
        generator = closure_of(compilation, callee.__wrapped__, is_manager=True)  # type: ignore[attr-defined]
        return ContextManager(generator, bind(generator, args, kwargs))
    return call(frame, closure_of(compilation, callee), args, kwargs)


def _not_callable(callee: Any) -> Exception:
    if hasattr(callee, "definition"):
        return TileTypeError("A kernel cannot be called from a kernel; move the shared code into a plain function")
    if not callable(callee):
        return TileTypeError(f"Cannot call {describe(callee)}")
    return UnsupportedCallError(builtins.refusal(callee))


def _undecorated(function: Any) -> Any:
    """Looks through `ct.function`."""
    while isinstance(function, FunctionType) and function in CALLABLE_IN_KERNELS:
        if not CALLABLE_IN_KERNELS[function]:
            raise UnsupportedCallError(f"{function.__name__}() is declared with tile=False, so kernels cannot call it")
        function = function.__wrapped__  # type: ignore[attr-defined]
    return function


def closure_of(compilation: Compilation, function: FunctionType, *, is_manager: bool = False) -> Closure:
    """Reads and checks a function of the host, the first time that a kernel calls it."""
    function = _undecorated(function)
    if (function, is_manager) not in compilation.closures:
        definition = definition_of(function)
        guards.watch_function(function)
        host = HostScope(function)
        own = Scope(dict.fromkeys(definition.variables, UNSET), host)
        check_subset(definition, compilation.call_site, lambda node: static.keyword(own, node), is_manager=is_manager)
        defaults = definition.name_defaults(function.__defaults__ or ()) | (function.__kwdefaults__ or {})
        compilation.closures[function, is_manager] = Closure(definition, defaults, host)
    return compilation.closures[function, is_manager]


def bind(closure: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variables:
    definition = closure.definition
    parameters = definition.signature.parameters
    if not kwargs and len(args) == len(parameters) == len(definition.node.args.args):  # much the commonest case
        return dict(zip(parameters, args, strict=True))
    try:
        arguments = dict(definition.signature.bind_partial(*args, **kwargs).arguments)
        for name, parameter in parameters.items():
            if name not in arguments:
                arguments[name] = _default(closure, parameter)
    except TypeError as mismatch:
        raise TileTypeError(f"{definition.name}{definition.signature}: {mismatch}") from None
    return arguments


def _default(closure: Closure, parameter: inspect.Parameter) -> object:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return ()
    if parameter.kind is parameter.VAR_KEYWORD:
        return {}
    if parameter.name not in closure.defaults:
        raise TypeError(f"missing a required argument: '{parameter.name}'")
    default = closure.defaults[parameter.name]
    is_from_host = isinstance(closure.environment, HostScope)
    return admit(default, f"The default of '{parameter.name}'") if is_from_host else default


def inline(
    compilation: Compilation, closure: Closure, arguments: Variables, on_yield: Callable[[Any], None] | None = None
) -> Any:
    """Compiles a function's body into the current block, and gives what it returns."""
    if len(compilation.frames) >= MAX_FRAMES:
        raise TileRecursionError(
            f"Calls nest more than {MAX_FRAMES} deep. Every call is inlined, so recursion must end through a "
            "condition on constants; otherwise use a loop"
        )
    for name, argument in arguments.items():
        give_name(argument, name)
    scope = Scope(dict.fromkeys(closure.definition.variables, UNSET) | arguments, closure.environment)
    frame = Frame(compilation, closure.definition, scope, on_yield)
    compilation.frames.append(frame)
    try:
        return _run(frame)
    finally:
        compilation.frames.pop()


def _run(frame: Frame) -> Any:
    definition, root = frame.definition, frame.path
    frame.execute(definition.body)
    falls_off_end = frame.path.exit is Exit.ONWARD

    def state_of(end: Path) -> State:
        captured = {Slot(None, name): end.variables[name] for name in definition.captured}
        return captured | {Slot(None, RESULT): end.variables.get(RESULT)}

    state = {slot.name: value for slot, value in frame.merge(root, state_of).items()}
    result = state.pop(RESULT)
    if isinstance(result, Poison) and frame.return_in_for and falls_off_end:
        raise TileSyntaxError(
            "Returning from a for loop is not supported in a function that can also fall off its end; "
            "return a value after the loop too",
            frame.return_in_for,
        )
    return freeze(result, frame.scope, state) if definition.nested else result
