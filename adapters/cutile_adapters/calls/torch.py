"""PyTorch, and its autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cutile.portable.call import Output, allocate_and_launch
from cutile.portable.op import Application, op
from cutile.runtime.leaves import Skeleton
from cutile_adapters.calls import torch_operator


def call(grid: Any, kernel: Any, skeleton: Skeleton, values: Sequence[Any], like: torch.Tensor) -> Sequence[Any]:
    def allocate(output: Output) -> torch.Tensor:
        dtype = getattr(torch, output._dtype_name)
        if output.fill is None:
            return torch.empty(output._extents, dtype=dtype, device=like.device)
        return torch.full(output._extents, output.fill, dtype=dtype, device=like.device)

    def run() -> list[torch.Tensor]:
        return allocate_and_launch(like.device, grid, kernel, skeleton, values, allocate, torch_operator.launch)

    if inputs := tracked(values):
        outputs: Sequence[Any] = _WithoutGradient.apply(run, kernel.__name__, *inputs)  # type: ignore[no-untyped-call]
        return outputs
    return run()


def differentiably(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    application, tensors = Application.of(op, args, kwargs, torch.Tensor)
    return _WithGradient.apply(application, *tensors)  # type: ignore[no-untyped-call]


def tracked(values: Sequence[Any]) -> list[torch.Tensor]:
    if not torch.is_grad_enabled():
        return []
    return [value for value in values if isinstance(value, torch.Tensor) and value.requires_grad]


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, application: Application, *tensors: torch.Tensor) -> Any:
        result = application.forward(tensors)
        ctx.application, ctx.is_tuple = application, type(result) is tuple
        outputs = result if ctx.is_tuple else (result,)
        ctx.is_differentiable = [output.is_floating_point() for output in outputs]
        ctx.save_for_backward(*tensors, *(outputs if application.needs_result else ()))
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        def as_result(items: Sequence[Any]) -> Any:
            return tuple(items) if ctx.is_tuple or not items else items[0]

        needed, saved = ctx.needs_input_grad[1:], ctx.saved_tensors
        gradient = as_result(
            [item if kept else None for item, kept in zip(gradients, ctx.is_differentiable, strict=True)]
        )
        tensors, outputs = saved[: len(needed)], saved[len(needed) :]
        return None, *ctx.application.backward(gradient, as_result(outputs), tensors, needed)


class _WithoutGradient(torch.autograd.Function):
    """Keeps the outputs in autograd's graph, so that a missing backward is an error and not a silent zero."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], list[torch.Tensor]], kernel_name: str, *inputs: torch.Tensor) -> Any:
        ctx.kernel_name, ctx.shapes = kernel_name, [tensor.shape for tensor in inputs]
        return tuple(run())

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        gradient = next(each for each in gradients if each.is_floating_point())
        never_made = torch.ops.cutile.refuse_gradient(gradient, ctx.kernel_name)
        return None, None, *(never_made.expand(shape) for shape in ctx.shapes)
