"""`ct.op`: a function of arrays, with what the frameworks' transforms may know about it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cutile.base.dtypes import recognize_dtype
from cutile.portable import containers, frameworks
from cutile.portable.axes import Axes
from cutile.runtime import decorated

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    """A hand-written derivative."""

    function: Callable[..., Any]
    needs_result: bool

    @staticmethod
    def of(function: Callable[..., Any]) -> Rule:
        result = inspect.signature(function).parameters.get("result")
        return Rule(function, result is not None and result.kind is result.KEYWORD_ONLY)


class op:
    """Makes a function that uses `ct.call` an operation of CuPy, JAX, Numba, NumPy and PyTorch alike.

    Use it as `@ct.op` or `@ct.op(...)`. The function returns an array or a tuple of arrays. Its derivatives are
    derived from its kernels, unless it is given a `backward` or a `jvp`.

    Args:
        axes: Its independent axes, such as "rows _, _ -> rows _". Sharded arrays are not gathered along those.
        autocast: Under `torch.autocast`, the dtype that its floats are cast to first. True is autocast's own.
    """

    __name__: str
    __qualname__: str

    def __new__(cls, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        return functools.partial(cls, **options) if function is None else super().__new__(cls)

    def __init__(
        self, function: Callable[..., Any] | None = None, /, *, axes: str | None = None, autocast: Any = None
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"ct.op must be applied to a Python function that uses ct.call, got {function!r}")
        decorated.stand_for(function, self)
        self.function = function
        self.axes = None if axes is None else Axes.parse(axes)
        self.autocast = _autocast_policy(autocast)
        self.backward_rule: Rule | None = None
        self.forward_rule: Rule | None = None
        parameters = inspect.signature(function).parameters.values()
        self.positional_names = tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)
        self.keyword_names = tuple(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
        self.defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def backward(self, function: _Function, /) -> _Function:
        """Decorates the function that gives the gradients.

        It takes the gradient of the op's result, then the op's own arguments, and the result itself if it has a
        keyword-only parameter `result`. It returns a gradient for each of the op's parameters in order. None
        stands for zero, and those at the end that are never differentiated may be left out.
        """
        self.backward_rule = Rule.of(function)
        return function

    def jvp(self, function: _Function, /) -> _Function:
        """Decorates the function that gives the tangent of the result, for forward mode.

        It takes a tuple with the tangent of each argument, then the op's own arguments, and the result itself if it
        has a keyword-only parameter `result`. What is not an array of floats has the tangent None.
        """
        self.forward_rule = Rule.of(function)
        return function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if frameworks.dynamo_is_tracing():
            return frameworks.dynamo.apply(self, args, kwargs)
        if found := frameworks.of_arrays(containers.leaves((*args, *kwargs.values()))):
            return found[0].apply(self, args, kwargs)
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<op {self.__module__}.{self.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        state = {name: getattr(self, name) for name in ("axes", "autocast", "backward_rule", "forward_rule")}
        return self.__qualname__ if decorated.is_found_by_name(self) else (op, (self.function,), state)


def _autocast_policy(given: Any) -> bool | str:
    """Whether to cast to autocast's dtype, or else the name of the dtype to cast to."""
    if given is None or isinstance(given, bool):
        return bool(given)
    if not ((dtype := recognize_dtype(given)) and dtype.is_float):
        raise TypeError(f"An op's autocast must be True or a float dtype, got {given!r}")
    return dtype.name
