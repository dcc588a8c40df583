"""Faster forward passes for the layers where time goes. They are lent to a model and then taken back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kmem.engine import devices

PACKED_BYTES = 2 << 30  # oneDNN's layout is a second copy of the weights, so larger models go without
RMS_NORMS = {"LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm", "SmolLM3RMSNorm"}

Forward = Callable[[Tensor], Tensor]


class Packed:
    """A frozen linear map in oneDNN's layout. PyTorch's default, MKL, is half as fast on AMD processors."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach()

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), 256)

    @cached_property
    def transposed(self) -> "Packed":
        return Packed(self.weight.T, None)

    def product(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")

    def __call__(self, x: Tensor) -> Tensor:
        return _PackedProduct.apply(x, self) if x.requires_grad else self.product(x)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Packed) -> Tensor:
        ctx.linear = linear
        return linear.product(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return ctx.linear.transposed.product(grad), None


def backwards(linear: Any, grad: Tensor) -> Tensor:
    """`grad @ linear.weight`."""
    return linear.forward.transposed(grad) if isinstance(linear.forward, Packed) else grad @ linear.weight


def _plain_lora(layer: Any) -> str | None:
    """The name of a peft layer's adapter, if it has exactly one at work and that one is ordinary LoRA."""
    if (type(layer).__module__, type(layer).__name__) != ("peft.tuners.lora.layer", "Linear"):
        return None
    names = [name for name in layer.active_adapters if name in layer.lora_A]
    odd = layer.merged or layer.disable_adapters or layer.lora_variant or type(layer.base_layer) is not nn.Linear
    return names[0] if len(names) == 1 and not odd and layer.lora_B[names[0]].bias is None else None


class _Lora(torch.autograd.Function):
    """x W' + scale * dropped A' B', with the small products added in place in both directions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, A: Tensor, B: Tensor, base: Any, scale: float, dropout: float) -> Tensor:
        A, B = A.to(x.dtype), B.to(x.dtype)
        flat = x.flatten(0, -2)
        dropped, kept = torch.native_dropout(flat, dropout, True) if dropout else (flat, None)
        low = dropped @ A.T
        ctx.save_for_backward(dropped, kept, low, A, B)
        ctx.base = base
        ctx.scale = scale
        ctx.dropout = dropout
        y = base.forward(x.detach())
        y.flatten(0, -2).addmm_(low, B.T, alpha=scale)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        dropped, kept, low, A, B = ctx.saved_tensors
        flat = grad.flatten(0, -2)
        low_grad = (flat @ B).mul_(ctx.scale)
        x_grad = None
        if ctx.needs_input_grad[0]:
            if kept is None:
                x_grad = backwards(ctx.base, flat).addmm_(low_grad, A)
            else:
                x_grad = torch.ops.aten.native_dropout_backward(low_grad @ A, kept, 1 / (1 - ctx.dropout))
                x_grad.addmm_(flat, ctx.base.weight)
            x_grad = x_grad.unflatten(0, grad.shape[:-1])
        A_grad = low_grad.T @ dropped
        B_grad = (low.T @ flat).mul_(ctx.scale).T
        return x_grad, A_grad, B_grad, None, None, None


def _lora(layer: Any, name: str, pack: bool) -> Forward:
    """LoRA in the base's precision. peft casts every activation to float32 and back, and keeps the copies."""
    base = layer.base_layer
    scale = layer.scaling[name]
    A, B = layer.lora_A[name].weight, layer.lora_B[name].weight
    if torch.is_grad_enabled():
        dropout = getattr(layer.lora_dropout[name], "p", 0.0) if layer.training else 0.0
        return lambda x: _Lora.apply(x, A, B, base, scale, dropout)
    if pack and base.weight.dtype == torch.float32:  # in bfloat16, merging would lose small updates
        return Packed(base.weight.addmm(B.float(), A.float(), alpha=scale), base.bias)
    A, B = A.to(base.weight.dtype).T, B.to(base.weight.dtype).T

    def forward(x: Tensor) -> Tensor:
        y = base.forward(x)
        y.view(-1, y.shape[-1]).addmm_(x.flatten(0, -2) @ A, B, alpha=scale)
        return y

    return forward


class _Normalise(torch.autograd.Function):
    """RMS normalisation with a frozen weight. On a CPU, PyTorch's own makes a dozen passes in float32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = norm.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_().to(x.dtype)
        unit = x * scale
        ctx.save_for_backward(unit, scale, weight)
        return unit * weight

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        unit, scale, weight = ctx.saved_tensors
        grad = grad * weight
        along = (grad * unit).sum(-1, keepdim=True)
        return grad.addcmul_(unit, along, value=-1 / unit.shape[-1]).mul_(scale), None, None


def _rms_norm(layer: Any, x: Tensor) -> Tensor:
    if x.device.type == "cpu" and not (torch.is_grad_enabled() and layer.weight.requires_grad):
        return _Normalise.apply(x, layer.weight, layer.variance_epsilon)
    return F.rms_norm(x, x.shape[-1:], layer.weight, layer.variance_epsilon)


def _replacement(layer: nn.Module, pack: bool) -> Forward | None:
    if type(layer) is nn.Linear and pack and not (torch.is_grad_enabled() and layer.weight.requires_grad):
        return Packed(layer.weight, layer.bias)
    if name := _plain_lora(layer):
        return _lora(layer, name, pack)
    return partial(_rms_norm, layer) if type(layer).__name__ in RMS_NORMS else None


@contextmanager
def tuned(model: Any) -> Iterator[None]:
    """Run `model` on the faster layers. Its weights are not touched."""
    devices.reuse_pages()
    pack = (
        model.device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx2_supported()
        and str(model.dtype) in ("torch.float32", f"torch.{devices.cpu_precision()}")
        and sum(p.nbytes for p in model.parameters()) < PACKED_BYTES
    )
    before = {layer: vars(layer).get("forward") for layer in model.modules()}
    lent = {}
    for layer, own in before.items():
        hooked = own and getattr(own, "__func__", None) is not type(layer).forward
        forward = None if hooked else _replacement(layer, pack)
        if forward:
            lent[layer] = forward
    try:
        for layer, forward in lent.items():
            vars(layer)["forward"] = forward
        yield
    finally:
        for layer in lent:
            vars(layer).pop("forward", None)
            if before[layer]:
                vars(layer)["forward"] = before[layer]


@contextmanager
def inference(model: Any) -> Iterator[None]:
    """`tuned`, with no dropout and no gradients. Each layer's mode is put back afterwards."""
    learning = [layer for layer in model.modules() if layer.training]
    try:
        for layer in learning:
            layer.training = False
        with torch.no_grad(), tuned(model):
            yield
    finally:
        for layer in learning:
            layer.training = True
