"""The command line: `python -m cutile`."""

from __future__ import annotations

import argparse
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m cutile")
    commands = parser.add_subparsers(required=True, metavar="command")

    run = commands.add_parser("run", help="run a program that was written for cuda.tile, unchanged")
    run.add_argument("-m", dest="is_module", action="store_true", help="the program is a module, such as pytest")
    run.add_argument("program", nargs=argparse.PARSER, help="a script, and its own arguments")
    run.set_defaults(command=_run)

    doctor = commands.add_parser("doctor", help="say what was found on this machine, and what to install")
    doctor.set_defaults(command=_doctor)

    # It reads its own options, since listing them needs the optional dependencies.
    summary = "test an implementation of the language against NumPy"
    conformance = commands.add_parser("conformance", help=summary, add_help=False, prefix_chars="\0")
    conformance.add_argument("arguments", nargs="*")
    conformance.set_defaults(command=_conformance)

    options = parser.parse_args(argv)
    status: int = options.command(options)
    return status


def _run(options: argparse.Namespace) -> int:
    """As `python script.py` or `python -m module` would, with the alias installed."""
    from cutile import compat

    compat.install()
    sys.argv[:] = options.program
    program = sys.argv[0]
    if options.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif Path(program).exists():
        sys.path[0 : not sys.flags.safe_path] = [str(Path(program).resolve().parent)]
        runpy.run_path(program, run_name="__main__")
    else:
        sys.exit(f"python -m cutile run: there is no file {program!r}")
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from cutile.runtime import doctor

    findings = list(doctor.examine())
    print(*findings, sep="\n")
    return int(any(finding.is_fault for finding in findings))


def _conformance(options: argparse.Namespace) -> int:
    try:
        from cutile.conformance import command
    except ModuleNotFoundError as error:
        print(f"python -m cutile conformance needs {error.name}: pip install 'cutile[testing]'", file=sys.stderr)
        return 2
    return command.main(options.arguments)


if __name__ == "__main__":
    sys.exit(main())
