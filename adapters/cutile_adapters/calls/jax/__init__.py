"""JAX.

operands      from a call's arguments to the primitive's operands
scalars       which of those are scalars to the kernel
static        all else about the call, and the checks that are made while it is traced
primitive     the primitive, and its rules for `vmap` and lowering
plans         what XLA's handler is given
exporting     what `jax.export` stores in its place
derivatives   derived and hand-written derivatives, both as a `linear` map
sharding      ops with independent axes, on a mesh
avals         the types that JAX demands there
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from cutile.portable.application import Application
from cutile.portable.op import op
from cutile_adapters.calls.jax import derivatives, operands, sharding

call = operands.call


def apply(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if op.axes is None and op.backward_rule is None and op.forward_rule is None:
        return op.function(*args, **kwargs)
    application, arrays = Application.of(op, args, kwargs, (jax.Array, np.ndarray) if op.axes else jax.Array)
    function = partial(derivatives.with_rules, application)
    if op.axes is None:
        return application.result(function(arrays))
    axes = op.axes.resolve(op.__name__, [array.shape for array in arrays])
    return application.result(sharding.on_shards(op.__name__, function, axes, list(map(operands.as_array, arrays))))
