"""PyTorch.

modes        what is tracing or differentiating the caller
names        the strings by which a graph refers to Python objects
plans        a call in the form that an operator takes
operators    the operators, by which a call enters a traced graph
running      runs a call, directly or by an operator, with no regard for autograd
attaching    puts results into autograd's graph, with rules for their derivatives
writes       keeps gradients right when a kernel writes its arguments
aliases      keeps results, and derivatives, from sharing memory
vectorized   derivatives that autograd has batched
rules        an op's hand-written rules
tuning       the backward of an autotuned kernel, in a compiled graph
autograd     differentiable calls and launches, by derived rules
sharding     DTensor
ops          all that surrounds an op: sharding, autocast and the profiler
dynamo       what `torch.compile` reads in our place
"""

from cutile_adapters.calls.torch.autograd import call, intercept
from cutile_adapters.calls.torch.ops import apply

__all__ = ["apply", "call", "intercept"]
