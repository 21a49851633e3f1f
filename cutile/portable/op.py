"""`ct.op`: a function of arrays, and the backward that every framework's differentiation uses for it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from cutile.portable import frameworks
from cutile.runtime import decorated, leaves

_Function = TypeVar("_Function", bound=Callable[..., Any])


class op:
    """Makes a function that uses `ct.call` an operation of CuPy, JAX, Numba, NumPy and PyTorch alike.

    The function returns an array or a tuple of arrays. With a `backward`, `torch.autograd` and `jax.grad` can
    differentiate it.
    """

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], /) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"ct.op must be applied to a Python function that uses ct.call, got {function!r}")
        decorated.stand_for(function, self)
        self._forward = function
        self._signature = inspect.signature(function)
        self._backward: Callable[..., Any] | None = None
        self._needs_result = False

    def backward(self, function: _Function, /) -> _Function:
        """Decorates the function that gives the gradients.

        It takes the gradient of the op's result, then the op's own arguments, and the result itself if it has a
        keyword-only parameter `result`. It returns a gradient for each of the op's parameters in order. None
        stands for zero, and those at the end that are never differentiated may be left out.
        """
        result = inspect.signature(function).parameters.get("result")
        self._backward, self._needs_result = function, result is not None and result.kind is result.KEYWORD_ONLY
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if frameworks.dynamo_is_tracing():
            import cutile_adapters.calls.torch_dynamo as torch_dynamo

            return torch_dynamo.as_one_node(self, args, kwargs)
        if self._backward is not None:
            values, _ = leaves.flatten_arguments((*args, *kwargs.values()))
            found = frameworks.of_arrays(values)
            if found and hasattr(found[0], "differentiably") and found[0].tracked(values):
                return found[0].differentiably(self, args, kwargs)
        return self._forward(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<op {self.__module__}.{self.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        state = {"_backward": self._backward, "_needs_result": self._needs_result}
        return self.__qualname__ if decorated.is_found_by_name(self) else (op, (self._forward,), state)


class Application:
    """One call of an op that has a backward. It holds none of the arrays, which a framework keeps in its own way."""

    def __init__(self, of: op, values: Sequence[Any], skeleton: leaves.Skeleton, array_types: Any) -> None:
        self._op, self._skeleton = of, skeleton
        self._is_array = [isinstance(value, array_types) for value in values]
        self._others = [value for value in values if not isinstance(value, array_types)]
        self.needs_result = of._needs_result

    @staticmethod
    def of(op: op, args: Sequence[Any], kwargs: dict[str, Any], array_types: Any) -> tuple[Application, list[Any]]:
        """Also gives the arrays among the arguments."""
        if kwargs or len(args) != len(op._signature.parameters):
            bound = op._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        values, skeleton = leaves.flatten((args, kwargs))
        arrays = [value for value in values if isinstance(value, array_types)]
        return Application(op, values, skeleton, array_types), arrays

    def forward(self, arrays: Sequence[Any]) -> Any:
        args, kwargs = leaves.rebuild(self._skeleton, self._values(arrays))
        result = self._op._forward(*args, **kwargs)
        if not all(hasattr(item, "shape") for item in (result if type(result) is tuple else (result,))):
            raise TypeError(f"Op '{self._op.__name__}' must return an array or a tuple of arrays, got {result!r}")
        return result

    def backward(self, gradient: Any, result: Any, arrays: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
        """For each array, its gradient, or None if that is zero or is not needed."""
        assert self._op._backward is not None
        args, kwargs = leaves.rebuild(self._skeleton, self._values(arrays))
        returned = self._op._backward(gradient, *args, **kwargs, **({"result": result} if self.needs_result else {}))
        found = self._by_leaf(returned if type(returned) is tuple else (returned,), args, kwargs)
        of_arrays = (item for item, is_array in zip(found, self._is_array, strict=True) if is_array)
        return [
            self._checked(name, gradient, array) if is_needed else None
            for (name, gradient), array, is_needed in zip(of_arrays, arrays, needed, strict=True)
        ]

    def _values(self, arrays: Sequence[Any]) -> Iterator[Any]:
        sources = iter(self._others), iter(arrays)
        return (next(sources[is_array]) for is_array in self._is_array)

    def _by_leaf(
        self, gradients: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Iterator[tuple[str, Any]]:
        """The name of each leaf's parameter, and the leaf's gradient."""
        names = list(self._op._signature.parameters)
        named = [*((names[min(i, len(names) - 1)], value) for i, value in enumerate(args)), *kwargs.items()]
        if len(gradients) > len(named):
            raise self._fault(f"returned {len(gradients)} gradients for {len(named)} arguments")
        for position, (name, argument) in enumerate(named):
            gradient = gradients[position] if position < len(gradients) else _LEFT_OUT
            count = len(leaves.flatten(argument)[0])
            parts = [gradient] * count if gradient is None or gradient is _LEFT_OUT else leaves.flatten(gradient)[0]
            if len(parts) != count:
                raise self._fault(f"returned {len(parts)} gradients for '{name}', which has {count} parts")
            yield from ((name, part) for part in parts)

    def _checked(self, name: str, gradient: Any, array: Any) -> Any:
        if gradient is _LEFT_OUT:
            raise self._fault(f"returned no gradient for '{name}', which needs one. Return it, or None for zero")
        if gradient is not None and (shape := getattr(gradient, "shape", None)) != array.shape:
            raise self._fault(f"returned a gradient of shape {shape} for '{name}', whose shape is {array.shape}")
        return gradient

    def _fault(self, text: str) -> TypeError:
        return TypeError(f"The backward of op '{self._op.__name__}' {text}")


_LEFT_OUT = object()


def no_gradient(kernel_name: str) -> NotImplementedError:
    return NotImplementedError(
        f"Kernel '{kernel_name}' has no gradient. Call it from a @ct.op, and give that a backward with "
        "@<op>.backward. If no gradient is wanted, use torch.no_grad, detach or jax.lax.stop_gradient"
    )
