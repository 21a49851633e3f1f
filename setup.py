"""Builds the extension modules. They declare what they need of CUDA, DLPack and XLA, so they take no headers."""

from Cython.Build import cythonize
from setuptools import Extension, setup

FLAGS = ["-O2", "-g0", "-fno-plt"]
EXTENSIONS = [
    Extension(f"cutile.runtime.native.{name}", [f"cutile/runtime/native/{name}.pyx"], extra_compile_args=FLAGS)
    for name in ("warm", "xla", "host")
]

setup(ext_modules=cythonize(EXTENSIONS, build_dir="build"))
