"""Reads the order of a kernel's effects back from the tokens in its disassembly."""

import re

import cutile as ct
from cutile.compilation import ListConstraint
from tests.backends.tileir.sample import text_of
from tests.signatures import array

VECTOR = array(ct.int32)
RELAXED = ct.MemoryOrder.RELAXED


class Node:
    def __init__(self, *sources, effect=None):
        self.sources, self.effect = list(sources), effect

    def earlier_effects(self):
        seen, pending = set(), list(self.sources)
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += node.sources
        return {node.effect for node in seen} - {None}


def order_of(kernel, *parameters):
    """For each effect, in source order, the numbers of all those that it may have to wait for."""
    nodes, effects, open_ops = {}, [], []

    def named(text):
        return [nodes.setdefault(name, Node()) for name in re.findall(r"%[\w#]+", text)]

    def flow(sources, targets):
        for source, target in zip(sources, targets, strict=True):
            target.sources.append(source)

    for line in text_of(kernel, *parameters).splitlines()[1:-2]:
        defined, opcode, rest = re.fullmatch(r"\s*(?:(%.*?) = )?(\S+)(.*)", line).groups("")
        if opcode.endswith("_tko"):
            effects.append(Node(*named(re.search(r"token ?= ?(\S+)", rest)[1]), effect=len(effects)))
            nodes[defined.split()[-1]] = effects[-1]
        elif opcode == "join_tokens":
            nodes[defined] = Node(*named(rest))
        elif opcode in ("if", "for", "loop"):
            name, _, count = defined.partition(":")
            results = {f"{name}#{i}": Node() for i in range(int(count))} if count else {name: Node()} if name else {}
            carried = {argument: Node(*named(initial)) for argument, initial in re.findall(r"(%\w+) = (%[\w#]+)", rest)}
            nodes.update(carried)
            open_ops.append((opcode, results, carried.values()))
        elif opcode in ("yield", "continue", "break"):
            _, results, carried = open_ops[-1] if opcode == "yield" else [op for op in open_ops if op[0] != "if"][-1]
            flow(named(rest), carried if opcode == "continue" else results.values())
        elif opcode == "}" and not rest:
            kind, results, carried = open_ops.pop()
            if kind == "for":
                flow(carried, results.values())
            nodes.update(results)
    return [effect.earlier_effects() for effect in effects]


@ct.kernel
def read_twice_then_write(x, y):
    total = ct.load(x, 0, 4) + ct.load(x, 1, 4)
    ct.store(y, 0, total)
    ct.store(x, 0, total)
    ct.store(y, 1, ct.load(x, 2, 4))


def test_only_accesses_to_one_array_with_a_write_are_ordered():
    assert order_of(read_twice_then_write, VECTOR, VECTOR) == [set(), set(), set(), {0, 1}, {0, 1, 3}, {2}]


def test_arrays_that_may_overlap_are_one_array():
    shared = array(ct.int32, alias_groups=["both"])
    assert order_of(read_twice_then_write, shared, shared)[2:5] == [{0, 1}, {0, 1, 2}, {0, 1, 2, 3}]


def test_the_items_of_a_list_are_one_array():
    @ct.kernel
    def kernel(xs):
        first, second = xs[0], xs[1]
        ct.store(first, 0, 1)
        ct.store(second, 0, 2)

    text = text_of(kernel, ListConstraint(VECTOR, alias_groups=(), elements_may_alias=True))
    assert re.search(r"(%\d+) = store_view_tko(.|\n)*store_view_tko .* token = \1 ", text)


def test_release_acquire_and_relaxed():
    @ct.kernel
    def kernel(a, b, c, d, e):
        ct.store(a, 0, 1)
        ct.atomic_add(b, 0, 1, memory_order=RELAXED)
        ct.atomic_add(c, 0, 1, memory_order=ct.MemoryOrder.ACQUIRE)
        ct.store(d, 0, 1)
        ct.atomic_add(e, 0, 1, memory_order=ct.MemoryOrder.RELEASE)
        ct.store(a, 1, 1)

    assert order_of(kernel, *[VECTOR] * 5) == [set(), set(), {1}, {1, 2}, {0, 1, 2, 3}, {0, 1, 2}]


def test_prints_and_grid_dependencies_order_everything():
    @ct.kernel
    def kernel(x, y):
        ct.grid_dependency_control_wait()
        print(ct.load(x, 0, 4))
        ct.store(y, 0, 1)

    @ct.kernel
    def without_arrays():
        print("first")
        print("second")

    assert order_of(kernel, VECTOR, VECTOR) == [set(), {0}, {0, 1}, {0, 1, 2}]
    assert order_of(without_arrays) == [set(), {0}]


def test_order_crosses_branches_and_iterations():
    @ct.kernel
    def kernel(x, y, out):
        for _ in range(ct.bid(0)):
            value = ct.load(x, 0, 4) + ct.load(y, 0, 4)
            if ct.bid(1) > 0:
                ct.store(x, 0, value)
        while ct.load(x, 1, ()) > 0:
            ct.store(out, 0, 1)

    order = order_of(kernel, VECTOR, VECTOR, VECTOR)
    assert order[:4] == [{0, 2}, set(), {0, 2}, {0, 2}]
    assert 4 in order[4]


@ct.kernel
def fill(x, step: ct.Constant[int]):
    ct.store(x, 0, 0)
    for i in range(ct.bid(0), x.shape[0], ct.num_blocks(0)):
        x.tiled_view((4,), traversal_steps=(step,)).store((i,), i)
    ct.store(x, 1, 0)


def test_stores_to_a_new_tile_in_each_iteration_do_not_wait_for_each_other():
    assert order_of(fill, VECTOR, 4) == [set(), {0}, {0, 1}]


def test_stores_that_may_overlap_do():
    assert order_of(fill, VECTOR, 2)[1] == {0, 1}
    assert order_of(fill, array(ct.int32, stride_constant=None, may_alias_internally=True), 4)[1] == {0, 1}


def test_a_loop_that_only_reads_carries_no_token():
    @ct.kernel
    def kernel(x, y):
        ct.store(x, 0, 0)
        total = ct.zeros(4, ct.int32)
        for i in range(x.shape[0]):
            total += ct.load(x, i, 4)
        ct.store(y, 0, total)

    assert re.search(r"for .* -> \(tile<4xi32>\) {", text_of(kernel, VECTOR, VECTOR))
