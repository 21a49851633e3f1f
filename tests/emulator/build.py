"""Builds shared libraries with g++, and keeps them under build/ by the hash of their inputs."""

import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
MACHINE = HERE / "machine"
CACHE = HERE.parents[1] / "build" / "emulator"

# Faults are located by walking frame pointers. Contraction is off, as with NVRTC's --fmad=false.
COMMON_FLAGS = ["-std=c++20", "-fPIC", "-fno-omit-frame-pointer", "-ffp-contract=off", "-fno-strict-aliasing"]


class BuildError(Exception):
    """g++ or the translator rejected a source."""


def compiler_output(source, *flags):
    done = subprocess.run(["g++", "-pipe", "-x", "c++", "-", *flags], input=source, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(done.stderr[:6000])
    return done.stdout


def digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]


def folder_text(folder, pattern):
    return "".join(path.read_text() for path in sorted(folder.glob(pattern)))


def cached_file(name, write):
    """The cache's file of this name, made by `write(path)` if it is missing. Processes may race to do so."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            write(Path(scratch, name))
            os.replace(Path(scratch, name), path)
    return path


def shared_library(stem, source, flags, included=""):
    """`included` is the text of the files that `source` includes."""
    flags = [*COMMON_FLAGS, "-shared", *flags]
    name = f"{stem}-{digest(source, included, *flags)}.so"
    return cached_file(name, lambda path: compiler_output(source, *flags, "-o", str(path)))


@functools.cache
def machine_library():
    source = "".join(f'#include "{path.name}"\n' for path in sorted(MACHINE.glob("*.cpp")))
    # Fortified longjmp refuses to change stacks.
    flags = ["-O2", "-ftree-vectorize", "-fvect-cost-model=cheap", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition"]
    return shared_library("machine", source, [*flags, f"-I{MACHINE}"], folder_text(MACHINE, "*.*"))


def driver_library():
    return shared_library("libcuda", (HERE / "libcuda.cpp").read_text(), ["-Wl,-soname,libcuda.so.1"])


def kernel_library(host_source):
    flags = [
        *("-O0", "-g1", "-w", "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-nostdlib"),
        *("-fvisibility=hidden", "-fno-stack-protector", "-ftrivial-auto-var-init=pattern"),
        "-fsanitize=bounds,signed-integer-overflow,integer-divide-by-zero",
    ]
    return shared_library("kernel", host_source, [*flags, f"-I{MACHINE}"], _kernel_headers())


@functools.cache
def _kernel_headers():
    return (MACHINE / "builtins.h").read_text() + (MACHINE / "models.h").read_text()
