"""The kernel object, and what it does when a launch finds no variant."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from cutile.base.constraints import ParameterConstraint
from cutile.base.errors import UnsupportedSyntaxError
from cutile.base.options import ByTarget, CompilerOptions
from cutile.base.signature import CallingConvention, KernelSignature
from cutile.language.annotations import parameter_annotations
from cutile.runtime import decorated, signatures
from cutile.runtime.native import warm

if TYPE_CHECKING:
    from cutile.runtime.compiler import CompiledKernel
    from cutile.runtime.inspection import Inspection
    from cutile.runtime.settings import Settings

Capability = tuple[int, int] | None  # None is the CPU


class kernel(warm.Dispatcher):
    """Makes a function a kernel, for `launch`. Use it as `@ct.kernel`, `@ct.kernel(...)` or `ct.kernel(f, ...)`.

    The body is compiled at the first launch, and again for each new signature and architecture. The first four
    options are hints, which never change a result. Each may be a `ByTarget`.

    Args:
        num_ctas: The thread blocks that cooperate on one logical block.
        occupancy: The blocks expected on each multiprocessor.
        opt_level: From 0 to 3.
        num_worker_warps: The warps that compute.
        backend: "cuda" or "tileir", for arrays on a GPU. By default `CUTILE_BACKEND` decides, and then "cuda".
    """

    __name__: str
    __qualname__: str
    _options: CompilerOptions

    def __new__(
        cls,
        function: Callable[..., Any] | None = None,
        /,
        *,
        num_ctas: int | ByTarget[int] | None = None,
        occupancy: int | ByTarget[int] | None = None,
        opt_level: int | ByTarget[int] = 3,
        num_worker_warps: int | ByTarget[int] | None = None,
        backend: str | None = None,
    ) -> Any:
        options = CompilerOptions(num_ctas, occupancy, opt_level, num_worker_warps, backend)
        if function is None:
            return functools.partial(cls, **vars(options))
        self = super().__new__(cls)
        self._options = options
        return self

    def __init__(self, function: Callable[..., Any] | None = None, /, **options: Any) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"ct.kernel must be applied to a Python function, got {function!r}")
        super().__init__(parameter_annotations(function))
        decorated.stand_for(function, self)
        self._pyfunc = function
        self._parameters = tuple(inspect.signature(function).parameters.values())
        self._parameter_names = tuple(parameter.name for parameter in self._parameters)
        self._defaults = tuple(parameter.default for parameter in self._parameters)
        self._compiled: dict[tuple[KernelSignature, Capability], CompiledKernel] = {}
        self._compile_locks: dict[tuple[KernelSignature, Capability], threading.RLock] = {}

    def replace_hints(self, **hints: Any) -> kernel:
        """A new kernel with these options changed, and nothing compiled."""
        options = vars(self._options)
        for name in hints.keys() - options:
            raise TypeError(f"A kernel has no option '{name}'; its options are {', '.join(options)}")
        return kernel(self._pyfunc, **options | hints)

    def inspect(self, kernel_args: Sequence[Any] | KernelSignature, *, arch: str | None = None) -> Inspection:
        """What a launch with these arguments compiles to: the IR, CUDA, PTX, resources and the reasons for them.

        It needs no GPU, so host arrays may stand in for device arrays. `arch` is a name such as "sm_90"; by
        default it is that of the first GPU, or "sm_90" if there is none.
        """
        from cutile.runtime import inspection

        if not isinstance(kernel_args, KernelSignature):
            kernel_args = _signature_of(self._constraints_for(kernel_args))
        return inspection.inspect(self._pyfunc, kernel_args, self._options, arch)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"Tile kernels cannot be called directly; use ct.launch(stream, grid, {self.__name__}, args)")

    def __getitem__(self, grid: object) -> NoReturn:
        raise TypeError(f"A kernel takes no subscript; use ct.launch(stream, grid, {self.__name__}, args)")

    def __repr__(self) -> str:
        return f"<kernel {self.__module__}.{self.__qualname__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A decorated function has lost its name to the kernel, so it is found through that kernel."""
        original = _kernel_named(sys.modules.get(self.__module__), self.__qualname__)
        if isinstance(original, kernel) and original._pyfunc is self._pyfunc:
            return _unpickle, (self.__module__, self.__qualname__, self._options)
        return functools.partial(kernel, **vars(self._options)), (self._pyfunc,)

    def _compiled_for(self, constraints: Sequence[ParameterConstraint], capability: Capability) -> CompiledKernel:
        """Compiles at most once, however many threads ask. Different variants compile side by side."""
        from cutile.runtime import recompiles, settings

        key = _signature_of(constraints), capability
        with self._compile_locks.setdefault(key, threading.RLock()):
            if key not in self._compiled:
                earlier = [signature.parameters for signature, target in list(self._compiled) if target == capability]
                recompiles.explain(self.__name__, self._parameter_names, key[0].parameters, earlier)
                self._compiled[key] = self._compile(key[0], settings.current(), capability)
            return self._compiled[key]

    def _compile(self, signature: KernelSignature, context: Settings, compute_capability: Capability) -> CompiledKernel:
        from cutile.runtime import compiler

        return compiler.compile_tile(self._pyfunc, signature, self._options, context, compute_capability)

    # The warm path calls the rest.

    def _specialize(
        self, constraints: Sequence[ParameterConstraint], context: warm.Context | None
    ) -> tuple[CompiledKernel, warm.Function | None]:
        if context is None:
            return self._compiled_for(constraints, None), None
        from cutile.runtime import compiler, loading

        compiled = self._compiled_for(constraints, context.capability)
        assert isinstance(compiled, compiler.GpuKernel)
        return compiled, loading.load(compiled.cubin, compiled.recipe, context)

    def _group_aliases(
        self, constraints: Sequence[ParameterConstraint], overlapping: Iterable[tuple[int, int]]
    ) -> tuple[int | None, ...]:
        """Only the front end runs here, so arguments that overlap still cost one compilation."""
        from cutile.frontend import build_ir
        from cutile.runtime.compiler import array_uses

        uses = array_uses(build_ir(self._pyfunc, constraints))
        return signatures.alias_groups(overlapping, [use.write is not None for use in uses])

    def _complete_arguments(self, given: object) -> tuple[Any, ...]:
        if not isinstance(given, tuple | list):
            raise TypeError(f"kernel_args must be a tuple or a list, got {type(given).__name__}; write (x,) for one")
        arguments = (*given, *self._defaults[len(given) :])
        if len(arguments) == len(self._defaults) and all(item is not inspect.Parameter.empty for item in arguments):
            return arguments
        if any(parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) for parameter in self._parameters):
            raise UnsupportedSyntaxError(f"Kernel '{self.__name__}' cannot take *args or **kwargs; pass a tuple")
        raise TypeError(
            f"Kernel '{self.__name__}' takes {len(self._defaults)} arguments ({', '.join(self._parameter_names)}), "
            f"but {len(given)} were given"
        )


def _signature_of(constraints: Sequence[ParameterConstraint]) -> KernelSignature:
    return KernelSignature(constraints, CallingConvention.cutile_python_v3())


def _kernel_named(module: object, qualified_name: str) -> Any:
    found = decorated.find(module, qualified_name)
    return getattr(found, "_base", found)  # it may be autotuned


def _unpickle(module: str, qualified_name: str, options: CompilerOptions) -> kernel:
    original = _kernel_named(importlib.import_module(module), qualified_name)
    if not isinstance(original, kernel):
        raise AttributeError(f"Module '{module}' has no kernel '{qualified_name}'")
    return original if original._options == options else original.replace_hints(**vars(options))
