"""Turns CUDA C++ into host C++ with the same line numbers."""

import re
from dataclasses import dataclass

from tests.emulator import build, instructions

PARAMETER_SLOT_BYTES = 128  # each parameter has its own, which a tensor map fills

# The preprocessor keeps the attributes that `_KERNEL` reads.
_DEFINITIONS = {
    "__device__": "",
    "__constant__": "",
    "__forceinline__": "inline",
    "__noinline__": "",
    "__restrict__": "",
    "__align__(bytes)": "__attribute__((aligned(bytes)))",
}
_STRING = r'"(?:\\.|[^"\\])*"'
_STRING_OR_ASM = re.compile(rf"{_STRING}|\b(asm\s*(?:volatile\s*)?\()")
_STRING_OR_PUNCTUATION = re.compile(rf"{_STRING}|[():,]")
_LINE_MARKER = re.compile(r'^# (\d+) "(.*)".*\n', re.MULTILINE)
_DYNAMIC_SHARED = re.compile(r"extern __shared__ (.*)\[\];")
_KERNEL = re.compile(r'extern\s+"C"\s+__global__\s+void\s+((?:__\w+__\([^)]*\)\s*)*)(\w+)\s*\(([^)]*)\)')
_OPERAND = re.compile(r'\s*"([=+]?)&?(?:"\s*")?([hrlfdn])"\s*(\(.*\))\s*', re.DOTALL)
_C_TYPES = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long", "f": "float", "d": "double", "n": "long"}
_POISON = "0xcdcdcdcdcdcdcdcd"


@dataclass(frozen=True)
class Entry:
    """A kernel. The library exports `enter_NAME` and `parameter_sizes_NAME` for it."""

    name: str
    launch_bounds: tuple[int, ...]  # the most threads, and perhaps the fewest blocks on an SM
    cluster_blocks: int


def translate(source, capability):
    """Gives the host source and its kernels."""
    macros = {**_DEFINITIONS, "__CUDA_ARCH__": "{}{}0".format(*capability)}
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    code = _without_line_markers(build.compiler_output(re.sub(r'_Pragma\("unroll.*?"\)', "", source), "-E", *flags))
    code = _DYNAMIC_SHARED.sub(r"\1[1];", _with_asm_replaced(code))
    entries, wrappers = [], []

    def host_signature(match):
        attributes, name, declared = match.groups()
        declared = re.sub(r"__grid_constant__\s+((?:const\s+)?\w+)", r"\1&", declared)
        cluster = _numbers("__cluster_dims__", attributes) or (1,)
        entries.append(Entry(name, _numbers("__launch_bounds__", attributes), cluster[0]))
        wrappers.append(_wrapper(name, [re.sub(r"\w+\s*$", "", each) for each in declared.split(",") if each.strip()]))
        return "\n" * (match[0].count("\n") - declared.count("\n")) + f"void {name}({declared})"

    code = _KERNEL.sub(host_signature, code).replace('extern "C"', "")
    return f'#include "builtins.h"\nnamespace device {{\n#line 1 "kernel.cu"\n{code}\n{"".join(wrappers)}}}\n', entries


def _wrapper(name, types):
    types = [" ".join(each.split()) for each in types]
    arguments = ", ".join(f"*({each.rstrip('&')}*)(at_ + {PARAMETER_SLOT_BYTES * i})" for i, each in enumerate(types))
    exported = 'extern "C" __attribute__((visibility("default")))'
    return (
        f"{exported} void enter_{name}(const char* at_) {{"
        f" ::emulator::enter_kernel(__builtin_frame_address(0)); device::{name}({arguments}); }}\n"
        f"{exported} const int parameter_sizes_{name}[] = {{{''.join(f'sizeof({each}), ' for each in types)}0}};\n"
    )


def _numbers(attribute, attributes):
    match = re.search(rf"{attribute}\(([^)]*)\)", attributes)
    return tuple(map(int, match[1].split(","))) if match else ()


def _without_line_markers(code):
    """Puts back the blank lines that the preprocessor replaced by markers."""
    pieces = _LINE_MARKER.split(code)
    lines = []
    for number, file, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if file == "<stdin>":
            lines += [""] * (int(number) - 1 - len(lines)) + text.splitlines()
    return "\n".join(lines)


def _with_asm_replaced(code):
    pieces, copied, position = [], 0, 0
    while match := _STRING_OR_ASM.search(code, position):
        position = match.end()
        if match[1]:
            sections, position = _asm_sections(code, position)
            statement = _host_statement(*sections[:3]).replace("\n", " ")
            pieces += [code[copied : match.start()], statement, "\n" * code.count("\n", match.start(), position)]
            copied = position
    return "".join(pieces) + code[copied:]


def _asm_sections(code, start):
    """Splits an asm statement's arguments at colons and then at commas. Also gives where they end."""
    sections, depth = [[]], 0
    for token in _STRING_OR_PUNCTUATION.finditer(code, start):
        if depth == 0 and token[0] in (":", ",", ")"):
            if item := code[start : token.start()].strip():
                sections[-1].append(item)
            if token[0] == ")":
                return sections, token.end()
            sections += [[]] if token[0] == ":" else []
            start = token.end()
        depth += {"(": 1, ")": -1}.get(token[0], 0)
    raise build.BuildError("an asm statement does not end")


def _host_statement(template, outputs=(), inputs=()):
    ptx = "".join(literal[1:-1] for literal in re.findall(_STRING, template[0]))
    ptx = re.sub(r"\\[nt]", " ", ptx)
    if not ptx.strip():
        return "(void)0"
    initial_values, constraints, results = [], [], []
    for number, operand in enumerate([*outputs, *inputs]):
        if not (match := _OPERAND.fullmatch(operand)):
            raise build.BuildError(f"the emulator does not know the asm operand {operand}")
        direction, constraint, expression = match.groups()
        constraints.append(constraint)
        initial = f".l = {_POISON}" if direction == "=" else f".{constraint} = ({_C_TYPES[constraint]}){expression}"
        initial_values.append(f"{{{initial}}}")
        if direction:
            results.append(f"{expression} = registers_[{number}].{constraint};")
    registers = f"::emulator::Register registers_[] = {{{', '.join(initial_values) or '{}'}}};"
    return f"do {{ {registers} {instructions.host_code(ptx, constraints)} {' '.join(results)} }} while (0)"
