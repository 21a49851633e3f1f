"""The code for each op."""

from cutile.backends.cpu.emitter import Lowerings
from cutile.backends.cpu.lowering import accesses, atomics, combining, control_flow, pointwise, products, shapes
from cutile.ir import ops

LOWERINGS: Lowerings = {
    ops.Constant: pointwise.constant,
    ops.Iota: pointwise.iota,
    ops.BlockIndex: lambda op, e: e.__setitem__(op.result, e.block[op.axis]),
    ops.GridExtent: lambda op, e: e.__setitem__(op.result, e.grid[op.axis]),
    ops.Assume: pointwise.pointwise,
    ops.Elementwise: pointwise.pointwise,
    ops.Cast: pointwise.pointwise,
    ops.Bitcast: shapes.bitcast,
    ops.OffsetPointer: accesses.offset_pointer,
    ops.Reshape: shapes.reshape,
    ops.Permute: shapes.permute,
    ops.Broadcast: shapes.broadcast,
    ops.Concat: shapes.concat,
    ops.Extract: shapes.extract,
    ops.Take: shapes.take,
    ops.Reduce: combining.reduce,
    ops.Scan: combining.scan,
    ops.Mma: products.mma,
    ops.Load: accesses.read,
    ops.Gather: accesses.read,
    ops.Store: accesses.write,
    ops.Scatter: accesses.write,
    ops.Atomic: atomics.atomic,
    ops.ListItem: accesses.list_item,
    ops.Assert: control_flow.assert_,
    ops.WaitForPreviousGrid: lambda op, e: None,  # launches on the CPU never overlap
    ops.LaunchNextGrid: lambda op, e: None,
    ops.If: control_flow.branch,
    ops.For: control_flow.counted_loop,
    ops.Loop: control_flow.loop,
}
