"""One launch of one kernel, as data that can be checked, shrunk and printed."""

from __future__ import annotations

import contextlib
import inspect
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

from cutile.conformance import model
from cutile.conformance.judges import Arguments, CloseToSciPy, Mismatch, SameAsInterpreter, SameAsModel, SomeSerialOrder
from cutile.conformance.model import library
from cutile.conformance.model.verdicts import Refused
from cutile.conformance.target import Target
from cutile.conformance.views import allocate

_SCRIPT = '''\
"""{summary}"""

import {implementation} as ct
from cutile.conformance import Case, Layout, Memory, {judge_class}, View
{recipe}


{source}

arguments = dict(
{arguments})
Case.of(kernel, {grid}, arguments, {hints}, {judge}).check(target)
'''


@dataclass(frozen=True)
class Case:
    """`source` defines a function `kernel`. `arguments` holds a `View` or a number for each parameter, in order."""

    source: str
    grid: tuple[int, ...]
    arguments: Mapping[str, Any]
    hints: Mapping[str, int] = field(default_factory=dict)
    judge: SameAsModel | SomeSerialOrder = field(default_factory=SameAsModel)

    @classmethod
    def of(cls, kernel: Callable[..., None], *fields: Any) -> Case:
        """Takes the source from a plain function."""
        return cls(textwrap.dedent(inspect.getsource(kernel)), *fields)

    def check(self, target: Target) -> None:
        """Raises unless the target does as the model does: leaves the same values, or refuses with the same error."""
        try:
            modelled = self.modelled()
        except Refused as refusal:
            self._check_refusal(target, refusal)
        else:
            self.judge(allocate(self.arguments), modelled, self.launched(target))

    def launched(self, target: Target) -> Arguments:
        """The arguments as the target leaves them."""
        arguments = allocate(self.arguments)
        self._launch(target, arguments)
        return arguments

    def modelled(self, *, backwards: bool = False) -> Arguments:
        """The arguments as the model leaves them."""
        if isinstance(self.judge, SameAsInterpreter):
            return self.launched(Target.named(backend="interpreter"))
        arguments = allocate(self.arguments)
        if isinstance(self.judge, CloseToSciPy):
            library.launch(self.source, arguments.values())
        else:
            model.launch(self.source, self.grid, arguments.values(), backwards=backwards)
        return arguments

    def script(self, target: Target, summary: str) -> str:
        """A program that repeats `check`. Its kernel can be edited, since the model follows the source."""
        return _SCRIPT.format(
            summary=as_docstring(summary),
            implementation=target.ct.__name__,
            recipe=target.recipe,
            source=self.source,
            arguments="".join(f"    {name}={value!r},\n" for name, value in self.arguments.items()),
            grid=self.grid,
            hints=dict(self.hints),
            judge=self.judge,
            judge_class=type(self.judge).__name__,
        )

    def _launch(self, target: Target, arguments: Arguments) -> None:
        with defined(self.source, ct=target.ct) as function:
            target.run(target.ct.kernel(function, **self.hints, **target.options), self.grid, *arguments.values())

    def _check_refusal(self, target: Target, refusal: Refused) -> None:
        before, after = allocate(self.arguments), allocate(self.arguments)
        try:
            self._launch(target, after)
        except getattr(target.ct, refusal.error):
            SameAsModel()(before, before, after)
        else:
            raise Mismatch(f"the kernel must be refused with {refusal.error}\n{refusal}")


def random_hints(random: Random) -> dict[str, int]:
    choices = {"num_worker_warps": (4, 8), "occupancy": (1, 2, 4), "opt_level": (1, 2), "num_ctas": (1, 2)}
    return {name: random.choice(values) for name, values in choices.items() if random.random() < 0.1}


def kernel_source(parameters: Iterable[str], lines: Iterable[str]) -> str:
    return f"def kernel({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in lines)


def call(function: str, *arguments: object, **keywords: object) -> str:
    """The source of a call. Tuples may hold source too, and a keyword that is None is left out."""

    def written(value: object) -> str:
        if not isinstance(value, tuple):
            return str(value)
        return f"({', '.join(map(written, value))}{',' * (len(value) == 1)})"

    named = [f"{name}={written(value)}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(written, arguments), *named])})"


def as_docstring(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"""', "'''").replace("\0", "").rstrip() + "\n"


@contextlib.contextmanager
def defined(source: str, **names: Any) -> Iterator[Callable[..., None]]:
    """The source's function `kernel`. It lies in a file meanwhile, since that is where compilers read it from."""
    with tempfile.NamedTemporaryFile("w", prefix="kernel", suffix=".py") as file:
        file.write(source)
        file.flush()
        exec(compile(source, file.name, "exec", dont_inherit=True), names)
        yield names["kernel"]
