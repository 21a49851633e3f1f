"""The kernel object, and what it does when a launch finds no variant."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from cutile.base import forks
from cutile.base.constraints import ParameterConstraint
from cutile.base.errors import TileSyntaxError
from cutile.base.options import ByTarget, CompilerOptions
from cutile.base.signature import CallingConvention, KernelSignature
from cutile.base.target import CPU, GpuTarget, Target, target_of
from cutile.compiler import settings
from cutile.compiler.definition import REQUIRED, Constraints, KernelDefinition, KernelParameter
from cutile.runtime import decorated, recompiles, signatures
from cutile.runtime.native import warm
from cutile.runtime.revisions import Revisions

if TYPE_CHECKING:
    from cutile import ir
    from cutile.compiler.backend import CompiledKernel
    from cutile.compiler.inspection import Inspection
    from cutile.compiler.specialization import Watch
    from cutile.runtime.host_launch import HostKernel

_TUNED_TARGET = GpuTarget((9, 0))

_REVISIONS: weakref.WeakValueDictionary[int, Revisions] = weakref.WeakValueDictionary()
"""By the `id` of a definition, which lives as long as they do."""


class _Variant(NamedTuple):
    signature: KernelSignature
    target: Target
    revision: int


class kernel(warm.Dispatcher):
    """Makes a function a kernel, for `launch`. Use it as `@ct.kernel`, `@ct.kernel(...)` or `ct.kernel(f, ...)`.

    The body is compiled at the first launch, and again for each new signature and architecture, and when a global,
    a helper or an attribute that it read has changed. The first four options are hints, which never change a result.
    Each may be a `ByTarget`.

    Args:
        num_ctas: The thread blocks that cooperate on one logical block.
        occupancy: The blocks expected on each multiprocessor.
        opt_level: From 0 to 3.
        num_worker_warps: The warps that compute.
        backend: "cuda" or "tileir" for arrays on a GPU, or "cpu" or "interpreter" for host arrays. By default
            `CUTILE_BACKEND` decides, and then the first of each pair.
    """

    __name__: str
    __qualname__: str
    options: CompilerOptions

    def __new__(
        cls,
        function: Callable[..., Any] | KernelDefinition | None = None,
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
        self.options = options
        return self

    def __init__(self, function: Callable[..., Any] | KernelDefinition | None = None, /, **options: Any) -> None:
        if inspect.isfunction(function):
            function = KernelDefinition.of_function(function)
        if not isinstance(function, KernelDefinition):
            raise TypeError(f"ct.kernel must be applied to a Python function, got {function!r}")
        self._revisions = _REVISIONS.setdefault(id(function), Revisions())
        super().__init__(tuple(parameter.annotation for parameter in function.parameters), self._revisions)
        forks.start_delaying()
        self.definition = function
        self.parameter_names = tuple(parameter.name for parameter in function.parameters)
        self.__name__ = self.__qualname__ = function.name
        decorated.stand_for(function.function, self)
        self._defaults = tuple(parameter.default for parameter in function.parameters)
        self._compiled: dict[_Variant, CompiledKernel] = {}
        self._watches: dict[_Variant, tuple[Watch, ...]] = {}
        self._refinements: dict[object, kernel] = {}
        self._spare_ir: dict[tuple[KernelSignature, int], ir.Kernel] = {}  # so that the front end runs once
        self._compile_locks: dict[_Variant, forks.Lock] = {}
        self._compilations = recompiles.History(function.name, self.parameter_names)

    def replace_hints(self, **hints: Any) -> kernel:
        """A new kernel with these options changed, and nothing compiled."""
        return with_hints(self, hints)

    def inspect(self, kernel_args: Sequence[Any] | KernelSignature, *, arch: str | None = None) -> Inspection:
        """What a launch with these arguments compiles to: the IR, CUDA, PTX, resources and the reasons for them.

        It needs no GPU, so host arrays may stand in for device arrays. `arch` is a name such as "sm_90"; by
        default it is that of the first GPU, or "sm_90" if there is none.
        """
        from cutile.compiler import inspection
        from cutile.runtime import driver

        if arch:
            target = GpuTarget.named(arch)
        else:
            target = GpuTarget(driver.capability(0)) if driver.has_gpu() else _TUNED_TARGET
        if isinstance(kernel_args, KernelSignature):
            signature, launched = kernel_args, self
        else:
            signature = _signature_of(self.constraints_for(kernel_args))
            launched, _ = self.refined(signature.parameters, self.words_for(kernel_args), target)
        definition = launched._definition_for(signature)
        return inspection.inspect(definition, signature, self.options, settings.current(), target)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"Tile kernels cannot be called directly; use ct.launch(stream, grid, {self.__name__}, args)")

    def __getitem__(self, grid: object) -> NoReturn:
        raise TypeError(f"A kernel takes no subscript; use ct.launch(stream, grid, {self.__name__}, args)")

    def __repr__(self) -> str:
        return f"<kernel {self.__module__}.{self.__qualname__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A decorated function has lost its name to the kernel, so it is found through that kernel."""
        original = _kernel_named(sys.modules.get(self.__module__), self.__qualname__)
        function = self.definition.function
        if function and isinstance(original, kernel) and original.definition.function is function:
            return _unpickle, (self.__module__, self.__qualname__, self.options)
        return functools.partial(kernel, **vars(self.options)), (function or self.definition,)

    # The rest of cutile uses these, and `definition`, `options`, `parameter_names`, `revision`, `words_for`, `survey`.

    def derive(
        self,
        name: str,
        ir_builder: Callable[[Constraints], ir.Kernel],
        parameters: Iterable[KernelParameter] | None = None,
    ) -> kernel:
        """A kernel with these options, whose IR `ir_builder` makes, most often from this one's `build_ir`."""
        declared = self.definition.parameters if parameters is None else tuple(parameters)
        return kernel(KernelDefinition(name, declared, ir_builder), **vars(self.options))

    def complete_arguments(self, given: object) -> tuple[Any, ...]:
        """A launch's arguments, with the defaults filled in."""
        if not isinstance(given, tuple | list):
            raise TypeError(f"kernel_args must be a tuple or a list, got {type(given).__name__}; write (x,) for one")
        arguments = (*given, *self._defaults[len(given) :])
        if len(arguments) == len(self._defaults) and all(item is not REQUIRED for item in arguments):
            return arguments
        if any(parameter.is_variadic for parameter in self.definition.parameters):
            raise TileSyntaxError(f"Kernel '{self.__name__}' cannot take *args or **kwargs; pass a tuple")
        raise TypeError(
            f"Kernel '{self.__name__}' takes {len(self._defaults)} arguments ({', '.join(self.parameter_names)}), "
            f"but {len(given)} were given"
        )

    def constraints_for(self, kernel_args: Sequence[Any]) -> tuple[ParameterConstraint, ...]:
        """What a launch with these arguments would specialise on. It needs no GPU and touches no stream."""
        return self._constraints_for(kernel_args)

    def build_ir(self, constraints: Constraints) -> ir.Kernel:
        """The IR of one variant. No pass has run on it, and the caller may change it."""
        with self._revisions.recording(self.revision()):
            return self.definition.build_ir(constraints)

    def refined(
        self, constraints: Constraints, words: Sequence[int], target: Target
    ) -> tuple[kernel, tuple[Watch, ...]]:
        """What a launch with these binary parameters compiles, and which of them decide that.

        It is this kernel, or one that `cutile.compiler.specialization` derives from it.
        """
        if not isinstance(target, GpuTarget):
            return self, ()
        with forks.importing:
            from cutile.compiler import pipeline, specialization

        variant = _Variant(_signature_of(constraints), target, self.revision())
        if (watches := self._watches.get(variant)) is None:
            program = self.build_ir(constraints)
            watches = self._watches[variant] = pipeline.watches(program, self.options, settings.current(), target)
            self._spare_ir = {(variant.signature, variant.revision): program}
        classes = ((watch, warm.class_of(words[watch.position], watch.tile, watch.least)) for watch in watches)
        if not (facts := tuple(pair for pair in classes if pair[1] >= 0)):
            return self, watches
        derived = self.derive(self.__name__, functools.partial(specialization.build_with_facts, self.build_ir, facts))
        return self._refinements.setdefault(facts, derived), watches

    def compiled_for(self, constraints: Constraints, target: Target, blocks_per_sm: int = 0) -> CompiledKernel:
        """Compiles once, however many threads ask. Different variants compile side by side.

        What is compiled for many `blocks_per_sm` may lack the code for few, and is then replaced when that is wanted.
        """
        with forks.importing:
            from cutile.compiler.backend import GpuKernel

        variant = _Variant(_signature_of(constraints), target, self.revision())
        with self._compile_locks.setdefault(variant, forks.Lock()):
            compiled = self._compiled.get(variant)
            if compiled is None or (isinstance(compiled, GpuKernel) and blocks_per_sm < compiled.least_blocks_per_sm):
                self._forget_past_revisions()
                change = "the size of the grid" if compiled else self._revisions.last_change
                self._compilations.explain(variant.signature.parameters, target, change)
                chosen = dataclasses.replace(settings.current(), blocks_per_sm=blocks_per_sm)
                capability = target.capability if isinstance(target, GpuTarget) else None
                with self._revisions.recording(variant.revision):
                    compiled = self._compiled[variant] = self._compile(variant.signature, chosen, capability)
            return compiled

    def _definition_for(self, signature: KernelSignature) -> KernelDefinition:
        """One that gives the IR which `refined` has just built, if it has."""
        program = self._spare_ir.pop((signature, self.revision()), None)
        return dataclasses.replace(self.definition, ir_builder=lambda _: program) if program else self.definition

    def _forget_past_revisions(self) -> None:
        for variant in list(self._compile_locks):
            if variant.revision not in self._revisions:
                self._compiled.pop(variant, None)
                self._compile_locks.pop(variant, None)
                self._watches.pop(variant, None)
                self._forget_variants()

    # Code that was written for cuda.tile uses these two; see `cutile.compat`.

    @property
    def _pyfunc(self) -> Callable[..., Any] | None:
        return self.definition.function

    def _compile(
        self, signature: KernelSignature, context: settings.Settings, compute_capability: tuple[int, int] | None
    ) -> CompiledKernel:
        with forks.importing:
            from cutile.compiler import pipeline

        target = target_of(compute_capability)
        return pipeline.compile_tile(self._definition_for(signature), signature, self.options, context, target)

    # The warm path calls the rest.

    def _specialize(
        self, constraints: Constraints, words: Sequence[int], context: warm.Context | None, blocks: int
    ) -> tuple[HostKernel | CompiledKernel, warm.Function | None, tuple[Watch, ...], int]:
        """The last result is the fewest blocks for which a launch may use the others."""
        with forks.importing:
            from cutile.compiler.backend import CpuKernel, GpuKernel
            from cutile.runtime.host_launch import HostKernel

        if context is None:
            compiled = self.compiled_for(constraints, CPU)
            assert isinstance(compiled, CpuKernel)
            return HostKernel(compiled), None, (), 0
        with forks.importing:
            from cutile.runtime import driver, loading

        sm_count = driver.device_attribute(context.ordinal, "MULTIPROCESSOR_COUNT")
        # Compiling sets off the garbage collector, and freeing device memory would otherwise end a graph capture.
        with driver.entered(context.handle):
            launched, watches = self.refined(constraints, words, target := GpuTarget(context.capability))
            compiled = launched.compiled_for(constraints, target, blocks // sm_count)
        assert isinstance(compiled, GpuKernel)
        function = loading.load(compiled.cubin, compiled.recipe, context)
        return compiled, function, watches, compiled.least_blocks_per_sm * sm_count

    def _group_aliases(
        self, constraints: Constraints, overlapping: Iterable[tuple[int, int]]
    ) -> tuple[int | None, ...]:
        """Only the front end runs here, so arguments that overlap still cost one compilation."""
        with forks.importing:
            from cutile.compiler.pipeline import array_uses

        uses = array_uses(self.build_ir(constraints))
        return signatures.alias_groups(overlapping, [use.write is not None for use in uses])


def with_hints(original: kernel, hints: dict[str, Any]) -> kernel:
    """`replace_hints` as a function, since `torch.compile` can substitute for no method."""
    options = vars(original.options)
    for name in hints.keys() - options:
        raise TypeError(f"A kernel has no option '{name}'; its options are {', '.join(options)}")
    return kernel(original.definition, **options | hints)


def _signature_of(constraints: Constraints) -> KernelSignature:
    return KernelSignature(constraints, CallingConvention.cutile_python_v3())


def _kernel_named(module: object, qualified_name: str) -> Any:
    found = decorated.find(module, qualified_name)
    return getattr(found, "base", found)  # it may be autotuned


def _unpickle(module: str, qualified_name: str, options: CompilerOptions) -> kernel:
    original = _kernel_named(importlib.import_module(module), qualified_name)
    if not isinstance(original, kernel):
        raise AttributeError(f"Module '{module}' has no kernel '{qualified_name}'")
    return original if original.options == options else original.replace_hints(**vars(options))
