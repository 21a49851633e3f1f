"""The code of the threads that work together: all of a block, or its producer, or its consumers."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from cutile.analysis.facts import Facts
from cutile.analysis.flat_bits import Bits
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.accesses import AccessForm
from cutile.backends.cuda.assignment.sharing import choose_shared_divisors, choose_words, find_repeats
from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.backends.cuda.product_forms import Unit
from cutile.ir import Kernel, Op, Value, ops


@dataclass(frozen=True)
class Role:
    kernel: Kernel
    layouts: Layouts
    accesses: Mapping[ops.Access, AccessForm]
    pair_bits: Mapping[Value, int]
    facts: Facts

    @functools.cached_property
    def rings(self) -> tuple[cuda_ops.Ring, ...]:
        """The rings that this role reads."""
        return tuple(dict.fromkeys(op.ring for op in self.kernel.body.walk() if isinstance(op, cuda_ops.RingWait)))

    @functools.cached_property
    def products(self) -> tuple[cuda_ops.Product, ...]:
        return tuple(op for op in self.kernel.body.walk() if isinstance(op, cuda_ops.Product))

    @functools.cached_property
    def read_by_wgmma(self) -> frozenset[Value]:
        """The buffers that `wgmma` reads."""
        return frozenset(buffer for op in self.products if op.form.unit is Unit.WGMMA for buffer in op.buffers)

    @functools.cached_property
    def read_by_threads(self) -> frozenset[Value]:
        """The buffers that ordinary instructions read."""
        operands = (buffer for op in self.products if op.form.unit is not Unit.WGMMA for buffer in op.buffers)
        return frozenset(
            [*operands, *(op.buffer for op in self.kernel.body.walk() if isinstance(op, cuda_ops.ReadShared))]
        )

    @functools.cached_property
    def words(self) -> Mapping[Value, Bits]:
        return choose_words(self.kernel, self.accesses)

    @functools.cached_property
    def repeats(self) -> Mapping[Value, Bits]:
        return find_repeats(self.kernel)

    @functools.cached_property
    def shared_divisors(self) -> Mapping[Op, Bits]:
        return choose_shared_divisors(self.kernel, self.layouts)
