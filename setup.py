"""Builds the extension module. It declares what it needs of CUDA and DLPack itself, so it takes no headers."""

from Cython.Build import cythonize
from setuptools import Extension, setup

EXTENSIONS = [
    Extension("cutile.runtime.native.warm", ["cutile/runtime/native/warm.pyx"], extra_compile_args=["-O2", "-g0"]),
]

setup(ext_modules=cythonize(EXTENSIONS, build_dir="build"))
