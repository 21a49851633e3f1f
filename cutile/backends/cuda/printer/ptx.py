"""The PTX instructions that come in families too large for the prelude. Each becomes a small C++ function."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

Operands = Sequence[str]
"""A constraint and an expression for each, such as `"r"(x)`."""


@dataclass(frozen=True)
class Function:
    name: str
    definition: str


def function(opcode: str, parameters: str, *statements: str) -> Function:
    """A C++ function that is named after its instruction, and is a template if its parameters mention `T`."""
    name = "ptx_" + re.sub(r"\W+", "_", opcode)
    template = "template <class T> " if re.search(r"\bT\b", parameters) else ""
    body = "".join(f"  {statement}\n" for statement in statements)
    return Function(name, f"{template}DEVICE void {name}({parameters}) {{\n{body}}}\n")


def asm(text: str, outputs: Sequence[Operands], inputs: Sequence[Operands], predicate: str = "") -> str:
    """An `asm` statement. In `text`, `$n` is the n-th group of operands, and `p` the C++ condition `predicate`."""
    if predicate:
        inputs = [*inputs, [f'"r"(u32({predicate}))']]
        text = f"{{ .reg .pred p; setp.ne.b32 p, ${len(outputs) + len(inputs) - 1}, 0; {text} }}"
    groups, numbers = [*outputs, *inputs], iter(range(1 << 10))
    numbered = [", ".join(f"%{next(numbers)}" for _ in group) for group in groups]
    text = re.sub(r"\$(\d+)", lambda match: numbered[int(match[1])], text)
    written, read = (", ".join(operand for group in side for operand in group) for side in (outputs, inputs))
    return f'asm volatile("{text}"\n      : {written} : {read} : "memory");'


def elements(constraint: str, array: str, count: int) -> list[str]:
    return [f'"{constraint}"({array}[{i}])' for i in range(count)]


@dataclass(frozen=True)
class _Words:
    """The registers that carry `size_bytes` of a run of elements."""

    size_bytes: int
    word_bytes: int

    @staticmethod
    def of(size_bytes: int, element_bytes: int) -> _Words:
        return _Words(size_bytes, min(size_bytes, max(element_bytes, 4)))

    @property
    def count(self) -> int:
        return self.size_bytes // self.word_bytes

    @property
    def suffix(self) -> str:
        return (f".v{self.count}" if self.count > 1 else "") + f".u{8 * self.word_bytes}"

    @property
    def placeholder(self) -> str:
        return "{$0}" if self.count > 1 else "$0"

    def operands(self, mode: str = "") -> list[str]:
        return elements(mode + constraint_of(self.word_bytes), "words", self.count)

    @property
    def declaration(self) -> str:
        return f"u{8 * max(self.word_bytes, 2)} words[{self.count}];"

    def moved(self, direction: str) -> str:
        arguments = "words, run" if direction == "pack" else "run, words"
        return f"{direction}_words<{self.size_bytes} / sizeof(T)>({arguments});"


def constraint_of(size_bytes: int) -> str:
    return {4: "r", 8: "l"}.get(size_bytes, "h")


_GLOBAL, _SHARED = ['"l"(address)'], ['"r"(address)']


@functools.cache
def load_global(qualifiers: str, size_bytes: int, element_bytes: int) -> Function:
    """An inactive load leaves the elements as they were."""
    words = _Words.of(size_bytes, element_bytes)
    opcode = f"ld{qualifiers}{words.suffix}"
    load = asm(f"@p {opcode} {words.placeholder}, [$1];", [words.operands("+")], [_GLOBAL], "active")
    steps = words.declaration, words.moved("pack"), load, words.moved("unpack")
    return function(opcode, "T* run, u64 address, bool active", *steps)


@functools.cache
def store_global(qualifiers: str, size_bytes: int, element_bytes: int) -> Function:
    words = _Words.of(size_bytes, element_bytes)
    opcode = f"st{qualifiers}{words.suffix}"
    store = asm(f"@p {opcode} [$1], {words.placeholder};", [], [words.operands(), _GLOBAL], "active")
    return function(opcode, "u64 address, const T* run, bool active", words.declaration, words.moved("pack"), store)


@functools.cache
def move_shared(size_bytes: int, element_bytes: int, *, stores: bool) -> Function:
    words = _Words.of(size_bytes, element_bytes)
    return _shared_function(f"{'st' if stores else 'ld'}.shared{words.suffix}", words, words.placeholder, stores)


@functools.cache
def load_from_cluster(size_bytes: int, element_bytes: int) -> Function:
    words = _Words.of(size_bytes, element_bytes)
    return _shared_function(f"ld.shared::cluster{words.suffix}", words, words.placeholder, stores=False)


@functools.cache
def move_matrices(count: int, *, transposed: bool, stores: bool) -> Function:
    opcode = f"{'st' if stores else 'ld'}matrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    return _shared_function(opcode, _Words(4 * count, 4), "{$0}", stores)


@functools.cache
def load_transposed_bytes(count: int) -> Function:
    """Loads pairs of matrices, and gives each thread four bytes of each of two columns."""
    opcode, words = f"ldmatrix.sync.aligned.m8n8.x{count}.trans.shared.b16", _Words(4 * count, 4)
    load = asm(f"{opcode} {{$0}}, [$1];", [words.operands("=")], [_SHARED])
    sort = (f"columns_apart(words[{first}], words[{first + 1}]);" for first in range(0, count, 2))
    return function(f"{opcode}.bytes", "T* run, u32 address", words.declaration, load, *sort, words.moved("unpack"))


def _shared_function(opcode: str, words: _Words, registers: str, stores: bool) -> Function:
    if stores:
        store = asm(f"{opcode} [$1], {registers};", [], [words.operands(), _SHARED])
        return function(opcode, "u32 address, const T* run", words.declaration, words.moved("pack"), store)
    load = asm(f"{opcode} {registers}, [$1];", [words.operands("=")], [_SHARED])
    return function(opcode, "T* run, u32 address", words.declaration, load, words.moved("unpack"))


@functools.cache
def copy_async(size_bytes: int) -> Function:
    """An inactive copy writes zeros."""
    opcode = f"cp.async.{'cg' if size_bytes == 16 else 'ca'}.shared.global"
    operands = [['"r"(to)'], _GLOBAL, [f'"r"(active ? {size_bytes} : 0)']]
    copy = asm(f"{opcode}.L2::128B [$0], [$1], {size_bytes}, $2;", [], operands)
    return function(f"{opcode}.{size_bytes}", "u32 to, u64 address, bool active", copy)


@functools.cache
def fence(scope: str) -> Function:
    return function(f"fence.acq_rel.{scope}", "", asm(f"fence.acq_rel.{scope};", [], []))


@functools.cache
def atomic(scope: str, operation: str, size_bytes: int) -> Function:
    """One element's atomic. `previous` brings a compare-and-swap's expected value, and stays if it is inactive."""
    opcode, constraint = f"atom.relaxed.{scope}.global.{operation}", constraint_of(size_bytes)
    expected = "$0, " if operation.startswith("cas") else ""
    inputs = [_GLOBAL, [f'"{constraint}"(to_bits(value))']]
    update = asm(f"@p {opcode} $0, [$1], {expected}$2;", [[f'"+{constraint}"(word)']], inputs, "active")
    steps = "auto word = to_bits(previous);", update, "set_bits(previous, word);"
    return function(opcode, "T& previous, u64 address, T value, bool active", *steps)


@functools.cache
def reduction(scope: str, operation: str, size_bytes: int, element_bytes: int) -> Function:
    """An atomic that gives nothing back. Only float additions come in vectors."""
    words = _Words.of(size_bytes, element_bytes)
    vector, pairs = f".v{words.count}" * (words.count > 1), "x2" * (words.word_bytes > element_bytes)
    opcode = f"red.relaxed.{scope}.global{vector}.{operation}{pairs}"
    update = asm(f"@p {opcode} [$1], {words.placeholder};", [], [words.operands(), _GLOBAL], "active")
    return function(opcode, "u64 address, const T* run, bool active", words.declaration, words.moved("pack"), update)


@functools.cache
def copy_box(rank: int, kind: str) -> Function:
    """A TMA "load", "multicast" to both blocks of the cluster, or "store". Coordinates are innermost first."""
    opcode, names = f"cp.async.bulk.tensor.{rank}d", [f"c{axis}" for axis in range(rank)]
    parameters = "const TensorMap& map, u32 address" + ", u32 barrier" * (kind != "store")
    operands = [['"l"(&map)'], [f'"r"({name})' for name in names], _SHARED]
    if kind == "store":
        text = f"{opcode}.global.shared::cta.bulk_group [$0, {{$1}}], [$2];"
    else:
        operands += [['"r"(barrier)'], ['"h"(u16(3))']]
        modifier, mask = (".multicast::cluster", ", $4") if kind == "multicast" else ("", "")
        text = f"{opcode}.shared::cluster.global.mbarrier::complete_tx::bytes{modifier} [$2], [$0, {{$1}}], [$3]{mask};"
    parameters += "".join(f", i32 {name}" for name in names)
    return function(f"tma.{kind}.{rank}d", parameters, asm(text, [], operands))
