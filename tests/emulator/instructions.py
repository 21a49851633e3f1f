"""The host C++ for each PTX instruction: mostly one call of a model in machine/models.h."""

import re
from dataclasses import dataclass

from tests.emulator.build import BuildError

TYPE = r"[bsu](?:8|16|32|64)|b?f16(?:x2)?|f32|f64|tf32|e4m3(?:x2)?|e5m2(?:x2)?|pred"
SCOPE = r"cta|cluster|gpu|sys"
ORDER = rf"weak|volatile|relaxed|acquire|release|acq_rel|sc|{SCOPE}"
SHARED = r"shared(?:::cta|::cluster)?"
CACHE_HINT = r"ca|cg|cs|lu|cv|wb|wt|L[12]::\w+"
ROUNDING = r"rna|r[nzmp]"
MEMORY = rf"global|{SHARED}|{ORDER}|{CACHE_HINT}|v[248]|{TYPE}"
SHAPE = r"m(\d+)n(\d+)k(\d+)"

_SPECIAL_REGISTERS = {
    "%cluster_ctarank": "coordinates.cluster_rank",
    "%cluster_nctarank": "coordinates.cluster_blocks",
    "%clusterid.x": "(coordinates.block.x / coordinates.cluster_blocks)",
    "%nclusterid.x": "(coordinates.grid_extent.x / coordinates.cluster_blocks)",
    "%laneid": "(coordinates.thread.x % 32)",
}
_READ_AS = {"h": "h", "r": "r", "f": "r", "l": "l", "d": "l", "n": "l"}
_MACHINE_NAME = re.compile(r"(?<![.\w])(?!(?:\w+_|const|if|goto|true|false)\b)[A-Za-z]\w*")
_RULES = {}


@dataclass
class Instruction:
    """An operand is a list of C++ expressions: one for each element of a vector, and one for an address."""

    name: str
    modifiers: list[str]
    sources: list[list[str]]  # every operand, as values
    targets: list[str]  # the first operand, as places to assign to

    def has(self, pattern):
        return bool(self.all(pattern))

    def all(self, pattern):
        return [modifier for modifier in self.modifiers if re.fullmatch(pattern, modifier)]

    def one(self, pattern, default=None):
        return next(iter(self.all(pattern)), default)

    def values(self, first=0):
        return [value for operand in self.sources[first:] for value in operand]

    @property
    def types(self):
        """As enumerators of `Type`."""
        return [
            re.sub(r"^B(?=\d)", "U", name.upper().removesuffix("X2")).replace("PRED", "U8") for name in self.all(TYPE)
        ]

    @property
    def lanes(self):
        return 2 if self.one(TYPE).endswith("x2") else 1

    @property
    def space(self):
        return "SHARED_CLUSTER" if self.has("shared::cluster") else "SHARED" if self.has(SHARED) else "GLOBAL"

    @property
    def vector_length(self):
        return self.one(r"v\d", "v1")[1:]

    @property
    def rounding(self):
        return self.one(ROUNDING, "rn").upper()

    def assign(self, *values):
        """Reads every value before it writes any target."""
        stores = " ".join(f"{target} = out_[{i}];" for i, target in enumerate(self.targets))
        return f"const u64 out_[] = {{{', '.join(f'u64({value})' for value in values)}}}; {stores}"

    def call(self, model, *settings, inputs=None, gives=True):
        """Calls a model that takes `in` and `out`. Unless it `gives` results, the first operand is a source too."""
        inputs = self.values(1 if gives else 0) if inputs is None else inputs
        stores = " ".join(f"{target} = out_[{i}];" for i, target in enumerate(self.targets if gives else []))
        arguments = ", ".join([*map(_setting, settings), "in_", "out_"])
        arrays = f"const u64 in_[] = {{{', '.join(inputs)}}}; u64 out_[{max(len(self.targets), 8)}];"
        return f"{arrays} {model}({arguments}); {stores}"


def _setting(value):
    return str(value).lower() if isinstance(value, bool) else str(value)


def _call(model, *arguments):
    return f"{model}({', '.join(map(_setting, arguments))})"


def host_code(ptx, constraints):
    """A C++ block for the text of an asm statement, whose operand N is `registers_[N]`."""
    temporaries, labels, statements = ["_"], [], []

    def value(text):
        def replace(match):
            token = match[0].replace("%%", "%")
            if re.fullmatch(r"%\d+", token):
                return f"u64(registers_[{token[1:]}].{_READ_AS[constraints[int(token[1:])]]})"
            if token[0].isdigit():
                return re.sub(r"^0[fFdD]", "0x", token).rstrip("U") + "ull"
            if token in temporaries:
                return f"temporaries_[{temporaries.index(token)}]"
            if token not in _SPECIAL_REGISTERS:
                raise BuildError(f"the emulator does not know the operand {token} in `{ptx}`")
            return f"u64({_SPECIAL_REGISTERS[token]})"

        return "(" + re.sub(r"%*\w+(?:\.[xyz])?", replace, text) + ")"

    def place(text):
        return f"registers_[{text[1:]}].l" if re.fullmatch(r"%\d+", text) else value(text)

    def operation(opcode, text):
        operands = [
            re.findall(r"[^\[\]{},|\s][^\[\]{},|]*", each) for each in re.findall(r"\[.*?\]|\{.*?\}|[^,\s][^,]*", text)
        ]
        sources = [[value(item.strip()) for item in operand] for operand in operands]
        targets = [place(item.strip()) for item in operands[0]] if operands else []
        return _apply_rule(opcode, sources, targets)

    for text in ptx.split(";"):
        if not (text := text.lstrip("{} \t").strip()):
            continue
        if text.startswith(".reg"):
            temporaries += re.findall(r"(?<![.\w])\w+", text)
            continue
        label, guard, opcode, rest = re.fullmatch(r"(?:(\w+):\s+)?(?:@(!?\w+)\s+)?(\S+)\s*(.*)", text).groups()
        if label:
            labels.append(f"__label__ {label}_;")
            statements.append(f"{label}_:")
        code = f"goto {rest}_" if opcode == "bra" else operation(opcode, rest)
        statements.append(f"if {value(guard)} {{ {code}; }}" if guard else f"{{ {code}; }}")
    code = _MACHINE_NAME.sub(r"::emulator::\g<0>", " ".join(statements))  # the kernel's own names may hide them
    return f"{{ {' '.join(labels)} ::emulator::u64 temporaries_[{len(temporaries)}]; {code} }}"


def _apply_rule(opcode, sources, targets):
    parts = opcode.split(".")
    for length in range(len(parts), 0, -1):
        if (name := ".".join(parts[:length])) in _RULES:
            known, translate = _RULES[name]
            if all(re.fullmatch(known, modifier) for modifier in parts[length:]):
                return translate(Instruction(name, parts[length:], sources, targets))
    raise BuildError(f"the emulator has no model of `{opcode}`: add one to {__file__}")


def rule(names, modifiers=""):
    """Registers a translation. A modifier that it does not list is an error, rather than ignored."""

    def register(translate):
        _RULES.update(dict.fromkeys(names.split(), (modifiers, translate)))
        return translate

    return register


# Scalars


@rule(
    "add sub mul fma mad div rem sqrt rsqrt rcp ex2 lg2 tanh neg abs min max and or xor not shl shr",
    rf"{TYPE}|r[nzmp]|ftz|approx|full|NaN|lo",
)
def _arithmetic(i):
    operation = {"mad": "FMA"}.get(i.name, i.name.upper()) + ("_NAN" if i.has("NaN") else "")
    result = _call("compute", operation, i.types[0], i.lanes, i.rounding, i.has("ftz"), *i.values(1))
    return i.assign(f"{result} & 1" if i.has("pred") else result)


@rule("cvt", rf"{TYPE}|{ROUNDING}|satfinite")
def _convert(i):
    (to, source), values = i.types, i.values(1)[::-1]  # the first source is the upper half
    if i.all(TYPE)[1].endswith("x2"):
        values.append(f"{values[0]} >> 8")
    converted = [_call("convert", to, source, i.rounding, i.has("satfinite"), value) for value in values]
    width = 16 if to.endswith("16") else 8
    return i.assign(" | ".join(f"{value} << {width * n}" for n, value in enumerate(converted)))


@rule("mov", TYPE)
def _move(i):
    values = i.values(1)
    if len(values) == len(i.targets):
        return i.assign(*values)
    pieces = max(len(values), len(i.targets))
    width = int(i.types[0][1:]) // pieces
    if len(values) == 1:
        return i.assign(*(f"{values[0]} >> {width * n} & {(1 << width) - 1}" for n in range(pieces)))
    return i.assign(" | ".join(f"({value} & {(1 << width) - 1}) << {width * n}" for n, value in enumerate(values)))


@rule("setp", r"eq|neu?|lt|le|gt|ge|[bsu](?:16|32|64)|f32|f64")
def _compare(i):
    operator = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}[i.modifiers[0][:2]]
    (kind,) = i.types
    read = {"F": f"float_value({kind}, {{}})", "S": f"i64(extended({kind}, {{}}))", "U": f"u64(extended({kind}, {{}}))"}
    return i.assign(f" {operator} ".join(map(read[kind[0]].format, i.values(1))))


@rule("selp", TYPE)
def _select(i):
    return i.assign("{2} ? {0} : {1}".format(*i.values(1)))


@rule("lop3", "b32")
def _three_input_logic(i):
    *inputs, table = i.values(1)
    minterms = (" & ".join("~" * (not row >> 2 - n & 1) + x for n, x in enumerate(inputs)) for row in range(8))
    return i.assign(" | ".join(f"({table} >> {row} & 1 ? {term} : 0)" for row, term in enumerate(minterms)))


@rule("prmt", "b32")
def _permute(i):
    return i.assign(_call("permute_bytes", *i.values(1)))


# Memory


def _strength(i):
    return "NONCOHERENT" if i.has("nc") else "STRONG" if i.has("volatile|relaxed|acquire|release") else "WEAK"


@rule("ld st", rf"{MEMORY}|nc")
def _load_or_store(i):
    model = "load" if i.name == "ld" else "store"
    return i.call(model, i.space, _strength(i), i.types[0], i.vector_length, gives=i.name == "ld")


@rule("atom red", rf"{MEMORY}|noftz|add|min|max|and|or|xor|exch|cas|inc|dec")
def _atomic(i):
    operation = i.one("add|min|max|and|or|xor|exch|cas|inc|dec").upper()
    return i.call("atomic", i.space, operation, i.types[0], i.lanes, i.vector_length, gives=i.name == "atom")


@rule("mapa", "shared::cluster|u32")
def _map_address(i):
    return i.assign(_call("map_to_rank", *i.values(1)))


@rule("cp.async", rf"global|{SHARED}|{CACHE_HINT}")
def _copy(i):
    to, source, size, *rest = i.values()
    return _call("copy_async", to, source, size, rest[0] if rest else size)


@rule(
    "cp.async.bulk.tensor",
    rf"[1-5]d|global|{SHARED}|tile|mbarrier::complete_tx::bytes|multicast::cluster|bulk_group|L2::cache_hint",
)
def _copy_tensor(i):
    rank = i.one("[1-5]d")[0]
    if i.has("bulk_group"):
        return i.call("tma_store", rank, gives=False)
    return i.call("tma_load", rank, i.has("multicast::cluster"), gives=False)


@rule("prefetch", r"tensormap|param|const|global|L[12](::\w+)?")
def _prefetch(i):
    return _call("prefetch_tensor_map", *i.values()) if i.has("tensormap") else ""


# Synchronisation

_QUEUES = {"cp.async": ["CP_ASYNC"], "cp.async.bulk": ["BULK_READS", "BULK_WRITES"], "wgmma": ["WGMMA"]}


@rule("cp.async.commit_group cp.async.bulk.commit_group wgmma.commit_group", "sync|aligned")
def _commit(i):
    return "; ".join(_call("commit_group", queue) for queue in _QUEUES[i.name.rpartition(".")[0]])


@rule("cp.async.wait_group cp.async.bulk.wait_group wgmma.wait_group", "sync|aligned|read")
def _wait(i):
    queues = ["BULK_READS"] if i.has("read") else _QUEUES[i.name.rpartition(".")[0]]
    return "; ".join(_call("wait_group", queue, *i.values()) for queue in queues)


@rule("bar barrier", "cta|sync|arrive|aligned")
def _barrier(i):
    return _call("barrier", i.has("sync"), *[*i.values(), 0][:2])


@rule("setmaxnreg", "inc|dec|sync|aligned|u32")
def _set_register_limit(i):
    return _call("set_register_limit", i.has("inc"), *i.values())


@rule("mbarrier.arrive", rf"expect_tx|{SHARED}|{ORDER}|b64")
def _arrive(i):
    address, *rest = i.values(1)
    if i.has("expect_tx"):
        return f"{_call('mbarrier_expect', i.space, address, *rest)}; {_call('mbarrier_arrive', i.space, address, 1)}"
    return _call("mbarrier_arrive", i.space, address, *(rest or [1]))


@rule("mbarrier.expect_tx", rf"{SHARED}|{ORDER}|b64")
def _expect(i):
    return _call("mbarrier_expect", i.space, *i.values())


@rule("mbarrier.try_wait.parity mbarrier.test_wait.parity", rf"{SHARED}|{ORDER}|b64")
def _wait_for_phase(i):
    return i.assign(_call("mbarrier_wait" if "try" in i.name else "mbarrier_test", *i.values(1)[:2]))


@rule("cp.async.mbarrier.arrive", rf"noinc|{SHARED}|b64")
def _arrive_after_copies(i):
    return _call("mbarrier_arrive_after_copies", *i.values(), i.has("noinc"))


def _plain_rule(names, modifiers, template):
    rule(names, modifiers)(lambda i: template.format(*i.values()))


_plain_rule("cp.async.wait_all", "", "commit_group(CP_ASYNC); wait_group(CP_ASYNC, 0)")
_plain_rule("mbarrier.init", rf"{SHARED}|b64", "mbarrier_init({}, {})")
_plain_rule("mbarrier.inval", rf"{SHARED}|b64", "mbarrier_invalidate({})")
_plain_rule("barrier.cluster.arrive", rf"aligned|{ORDER}", "cluster_arrive()")
_plain_rule("barrier.cluster.wait", rf"aligned|{ORDER}", "cluster_wait()")
_plain_rule("bar.warp.sync", "", "sync_warp({})")
_plain_rule("fence.proxy.async", rf"global|{SHARED}", "fence_proxy_async()")
_plain_rule("fence.mbarrier_init", ORDER, "fence_mbarrier_init()")
_plain_rule("wgmma.fence", "sync|aligned", "wgmma_fence()")
_plain_rule("trap", "", "trap()")
_plain_rule("nanosleep", "u32", "poll()")
# Memory is sequentially consistent here, and launches never overlap.
_plain_rule("fence membar", rf"{ORDER}|gl", "")
_plain_rule("pmevent", "mask", "")
_plain_rule("prefetch", "global|L2", "")
_plain_rule("griddepcontrol", "wait|launch_dependents", "")


# Warps and tensor cores


@rule("shfl.sync", "idx|up|down|bfly|b32")
def _shuffle(i):
    return i.call("shuffle", i.modifiers[0].upper())


@rule("redux.sync", "add|min|max|and|or|xor|[bsu]32")
def _reduce(i):
    return i.assign(_call("reduce_warp", i.modifiers[0].upper(), i.types[0], *i.values(1)))


@rule("elect.sync")
def _elect(i):
    return f"const u64 in_ = elect({i.values(1)[0]}); " + i.assign("in_", f"in_ == {_SPECIAL_REGISTERS['%laneid']}")


@rule("ldmatrix stmatrix", rf"sync|aligned|m8n8|x[124]|trans|{SHARED}|b16")
def _move_matrices(i):
    loads = i.name == "ldmatrix"
    return i.call("load_matrices" if loads else "store_matrices", i.one(r"x\d")[1], i.has("trans"), gives=loads)


def _product(i):
    accumulator, a, b = i.types[:3]
    shape = re.fullmatch(SHAPE, i.one(SHAPE)).groups()
    return f"Product{{{', '.join([*shape, a, b, accumulator, _setting(i.has('satfinite'))])}}}"


@rule("mma.sync", rf"aligned|{SHAPE}|row|col|satfinite|rn|{TYPE}")
def _mma(i):
    return i.call("mma", _product(i))


@rule("wgmma.mma_async", rf"sync|aligned|{SHAPE}|satfinite|{TYPE}")
def _wgmma(i):
    d, a, b, scale_d = i.sources[:4]
    in_registers, options = len(a) > 1, i.values(4)
    scales, transposes = options[:2] or ["1", "1"], ["0", "0", *options[2:]][-2:]
    return i.call("wgmma", _product(i), in_registers, inputs=[*d, *a, *b, *scale_d, *scales, *transposes])
