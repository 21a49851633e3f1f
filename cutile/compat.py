"""Runs code that was written for NVIDIA's `cuda.tile` unchanged. Nothing is installed into the `cuda` namespace."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import cutile
from cutile.backends import tileir
from cutile.base import dtypes, enums, errors, options
from cutile.base.options import format_sm_arch
from cutile.compiler import pipeline

__all__ = ["install"]

_ALIAS = "cuda.tile"

ERRORS = {
    **{name: member for name, member in vars(errors).items() if isinstance(member, type)},
    "UnsupportedSyntaxError": errors.TileSyntaxError,
    "TypeCheckingError": errors.TileTypeError,
    "InvalidValueError": errors.TileValueError,
    "RecursionLimitError": errors.TileRecursionError,
    "UnsupportedFeatureError": errors.TileUnsupportedFeatureError,
    "StaticAssertionError": errors.TileStaticAssertionError,
    "StaticEvalError": errors.TileStaticEvalError,
    "InternalError": errors.TileInternalError,
    "CompilerExecutionError": errors.TileCompilerExecutionError,
    "CompilerTimeoutError": errors.TileCompilerTimeoutError,
}
"""The classes in NVIDIA's `_exception`, where most have a second name."""


def install() -> None:
    """Makes `import cuda.tile` give cutile, in this process only, even where NVIDIA's package is installed.

    The few private modules that outside code is known to use are mapped too.
    """
    imported = sys.modules.get(_ALIAS)
    if imported is cutile:
        return
    if imported is not None:
        raise RuntimeError("NVIDIA's cuda.tile is already imported; call cutile.compat.install() before importing it")
    _publish(_ALIAS, cutile)
    for name, module in _private_modules().items():
        _publish(f"{_ALIAS}.{name}", module)
    sys.meta_path.insert(0, _SubmoduleAliases())


def _publish(name: str, module: ModuleType) -> None:
    parent, _, attribute = name.rpartition(".")
    setattr(importlib.import_module(parent), attribute, module)
    sys.modules[name] = module


def _private_modules() -> dict[str, ModuleType]:
    compile_module = _PatchableModule(f"{_ALIAS}._compile")
    vars(compile_module).update(
        {name: getattr(*home) for name, home in _PatchableModule.HOMES.items()},
        format_sm_arch=format_sm_arch,
        get_sm_arch=_get_sm_arch,
    )
    return {
        "_compile": compile_module,
        "_bytecode": _module("_bytecode", __path__=[], BytecodeVersion=tileir.BytecodeVersion),
        "_bytecode.version": _module("_bytecode.version", BytecodeVersion=tileir.BytecodeVersion),
        "_compiler_options": _module("_compiler_options", CompilerOptions=CompilerOptions),
        "_datatype": dtypes,
        "_exception": _module("_exception", **ERRORS),
        "_execution": cutile,
        "_numeric_semantics": enums,
        "_stub": cutile,
    }


class CompilerOptions(options.CompilerOptions):
    """With the method that NVIDIA's class has."""

    def opt_level_for_target(self, target: str) -> int:
        return self.hints_for_target(target).opt_level


def _module(name: str, **members: object) -> ModuleType:
    module = ModuleType(f"{_ALIAS}.{name}")
    vars(module).update(members)
    return module


def _get_sm_arch(device_id: int = 0) -> str:
    from cutile.runtime import driver

    return format_sm_arch(*driver.capability(device_id))


class _PatchableModule(ModuleType):
    """Outside tests patch these functions, so a new value must reach the module in which cutile looks them up."""

    HOMES = {  # noqa: RUF012
        "compile_tile": (pipeline, "compile_tile"),
        "_get_max_supported_bytecode_version": (tileir.assembler, "newest_bytecode_version"),
    }

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in self.HOMES:
            setattr(*self.HOMES[name], value)


class _SubmoduleAliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes `cuda.tile.x` the very module `cutile.x`, which would otherwise be executed a second time."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if fullname.startswith(_ALIAS + ".") and importlib.util.find_spec(_own_name(fullname)):
            return ModuleSpec(fullname, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))


def _own_name(alias: str) -> str:
    return "cutile" + alias.removeprefix(_ALIAS)
