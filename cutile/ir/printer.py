"""The IR as text, for people and for tests. Nothing parses it.

kernel scale(%x: pointer[float32] [divisible_by=16, alias_set=0], %x.1: int32, %x.2: int32) {
  %i: int32 = block_index axis=0
  %0: float32[8] = load array=%x[%x.1 : %x.2], index=(%i), steps=(8)
  %1: float32[8] = mul %0, %0
  store array=%x[%x.1 : %x.2], index=(%i), steps=(8), value=%1
}
"""

from __future__ import annotations

import dataclasses
import enum
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from cutile.ir import ops
from cutile.ir.core import ArrayRef, Block, Kernel, Op, Parameter, Value


def format_kernel(kernel: Kernel, annotate: Callable[[Value], str] | None = None) -> str:
    """`annotate` gives text to follow the type of a value."""
    printer = _Printer(annotate)
    parameters = ", ".join(map(printer.parameter, kernel.parameters))
    return "\n".join([f"kernel {kernel.name}({parameters}) {{", *printer.body(kernel.body), "}"])


def format_op(op: Op) -> str:
    return "\n".join(_Printer().op(op))


def op_name(op: Op) -> str:
    if isinstance(op, ops.Elementwise):
        return op.fn.label
    return re.sub(r"(?<=.)(?=[A-Z])", "_", type(op).__name__).lower()


class _Printer:
    """Names values in order of appearance, so that equal programs print alike."""

    def __init__(self, annotate: Callable[[Value], str] | None = None) -> None:
        self._annotate = annotate or (lambda value: "")
        self._names: dict[Value, str] = {}
        self._uses_of_name: Counter[str] = Counter()

    def parameter(self, parameter: Parameter) -> str:
        facts = [f"{name}={fact}" for name, fact in _set_fields(parameter, omit=("value", "argument", "constant"))]
        self._name(parameter.value, parameter.argument)
        return self._declare([parameter.value]) + (f" [{', '.join(facts)}]" if facts else "")

    def body(self, block: Block) -> Iterator[str]:
        for op in block.ops:
            yield from ("  " + line for line in self.op(op))
        if block.yields:
            yield f"  yield {', '.join(map(self._name, block.yields))}"

    def op(self, op: Op) -> Iterator[str]:
        fields = dict(_set_fields(op, omit=("results", "location")))
        items: list[str] = []
        if isinstance(op, ops.Elementwise):
            del fields["fn"], fields["inputs"]
            items += map(self._name, op.inputs)
        for name, content in fields.items():
            if not isinstance(content, Block):
                obvious = name == "source" or isinstance(op, ops.Constant)
                items.append(self._show(content) if obvious else f"{name}={self._show(content)}")
        line = f"{self._declare(op.results)} = " if op.results else ""
        line += f"{op_name(op)} {', '.join(items)}".rstrip()
        for name, block in fields.items():
            if isinstance(block, Block):
                yield f"{line} {name}" + (f"({self._declare(block.arguments)}) {{" if block.arguments else " {")
                yield from self.body(block)
                line = "}"
        yield line

    def _declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._name(value)}: {value.type}{self._annotate(value)}" for value in values)

    def _name(self, value: Value, fallback: str = "") -> str:
        if value not in self._names:
            stem = value.name or fallback
            serial = self._uses_of_name[stem]
            self._uses_of_name[stem] += 1
            self._names[value] = f"%{serial}" if not stem else f"%{stem}.{serial}" if serial else f"%{stem}"
        return self._names[value]

    def _show(self, content: object) -> str:
        match content:
            case Value():
                return self._name(content)
            case ArrayRef(pointer, shape, strides):
                axes = (f"{self._name(n)} : {self._name(stride)}" for n, stride in zip(shape, strides, strict=False))
                return f"{self._name(pointer)}[{', '.join(axes)}]"
            case tuple():
                return f"({', '.join(map(self._show, content))})"
            case enum.Enum():
                return content.name
        return repr(content)


def _set_fields(record: Op | Parameter, omit: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    """The fields that differ from their defaults."""
    for field in dataclasses.fields(record):
        if field.name not in omit and (content := getattr(record, field.name)) != field.default:
            yield field.name, content
