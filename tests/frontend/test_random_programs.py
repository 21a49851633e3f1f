"""Generated nests of branches, loops, jumps and context managers compute what Python does."""

import random
import runpy

import pytest

from tests.frontend.support import assert_like_python

PRELUDE = """
import contextlib

@contextlib.contextmanager
def bumped(x):
    yield x + 1
"""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0

    def function(self, name):
        body = ["a, b, c = n, 1, 2", *self.block(depth=4, in_loop=False), "return a + 100 * b + 10000 * c"]
        return "\n".join([f"def {name}(n):", *indented(body)])

    def number(self):
        x, y = self.random.choices("abcn", k=2)
        return self.random.choice(
            [x, "3", f"({x} + {y} + 1) % 17", f"({x} * 3 + {y}) % 13", f"({x} if {y} % 2 else 5)"]
        )

    def test(self):
        x, y = self.number(), self.number()
        return self.random.choice([f"{x} < {y}", f"{x} % 2", f"{x} % 3 == 1 or {y} > 6", f"{x} > 2 and {y} % 2"])

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]
        if depth < 4 and self.random.random() < 0.35:
            lines.append(self.random.choice([f"return {self.number()}", *["break", "continue"] * 2 * in_loop]))
        return lines

    def statement(self, depth, in_loop):
        kind = self.random.choice(
            ["assign"] * 3 + ["if", "if", "else", "range", "while", "tuple", "with"] * bool(depth)
        )
        target = self.random.choice("abc")
        if kind == "assign":
            return [f"{target} = {self.number()}"]
        body = indented(self.block(depth - 1, in_loop or kind in ("range", "while", "tuple")))
        if kind == "while":
            self.loops += 1
            fuel = f"fuel{self.loops}"
            return [f"{fuel} = 3", f"while {fuel} and ({self.test()}):", f"    {fuel} -= 1", *body]
        header = {
            "range": f"for {target} in range({self.random.choice(['', '3, '])}{self.number()} % 4):",
            "tuple": f"for {target} in (1, {self.number()}):",
            "with": f"with bumped({self.number()}) as {target}:",
        }.get(kind, f"if {self.test()}:")
        return [header, *body, *(["else:", *indented(self.block(depth - 1, in_loop))] if kind == "else" else [])]


def indented(lines):
    return [f"    {line}" for line in lines]


def generated_functions(seed, count, folder):
    generator = Generator(seed)
    path = folder / "programs.py"
    path.write_text("\n\n".join([PRELUDE, *(generator.function(f"f{i}") for i in range(count))]))
    module = runpy.run_path(str(path))
    return [module[f"f{i}"] for i in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_many_programs_on_the_cpu(seed, tmp_path):
    assert_like_python(*generated_functions(seed, 8, tmp_path), inputs=range(8))


def test_a_few_programs_everywhere(run, tmp_path):
    assert_like_python(*generated_functions(100, 4, tmp_path), inputs=range(8), run=run)
