"""ComfyUI's own linear, convolution and embedding layers, made to run on a packed weight."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import comfy.model_management
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .patches import Patch
from .tensor import PackedTensor
from .weight import HeldWeight, Scratch

THREAD_VALUES = 1 << 20  # what stays in a core's share of the cache


def band_values(device: torch.device) -> int | None:
    """Return how much of a matrix to decode at once. A GPU takes it whole, in one launch."""
    threads = min(max(torch.get_num_threads(), 2), 8)
    return THREAD_VALUES * threads if device.type == "cpu" else None


class PackedLayer:
    """Goes before a layer's own class. ComfyUI's `forward` calls `forward_comfy_cast_weights`."""

    weight: Any
    bias: Any
    weight_function: list[Any]
    bias_function: list[Any]
    scratch: Scratch
    patches: Sequence[Patch] = ()
    hook_patches: Sequence[Patch] = ()

    def repatch(self, key: str, patches: Sequence[Patch], hooked: Sequence[Patch] = ()) -> None:
        old, new = (*self.patches, *self.hook_patches), (*patches, *hooked)
        self.patches, self.hook_patches = tuple(patches), tuple(hooked)
        if len(old) != len(new) or any(map(operator.is_not, old, new)):
            weight = PackedTensor(self.weight.held.with_patches(key, new), self.weight.dtype)
            self.weight = nn.Parameter(weight, requires_grad=False)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward_comfy_cast_weights(self, input: Tensor, *arguments: Any, **options: Any) -> Any:
        if not isinstance(self.weight, PackedTensor):  # another pack has put its own there
            return super().forward_comfy_cast_weights(input, *arguments, **options)  # type: ignore[misc]
        return self.run(input, *arguments, **options)

    def run(self, input: Tensor, *arguments: Any, **options: Any) -> Tensor:
        raise NotImplementedError

    def _decoded(self, held: HeldWeight, dtype: torch.dtype) -> Tensor:
        # A backward pass needs each layer's weight after the next has run.
        weight = held.values(dtype, None if torch.is_grad_enabled() else self.scratch)
        for function in self.weight_function:
            weight = function(weight)
        return weight

    def _bias_for(self, input: Tensor) -> Tensor | None:
        if self.bias is None:
            return None
        bias: Tensor = comfy.model_management.cast_to_device(
            self.bias, input.device, input.dtype, copy=bool(self.bias_function)
        )
        for function in self.bias_function:
            bias = function(bias)
        return bias


class PackedLinear(PackedLayer):
    def run(self, input: Tensor, *_: Any, **__: Any) -> Tensor:
        held, bias = self.weight.held.to(input.device), self._bias_for(input)
        if self.weight_function or torch.is_grad_enabled():
            return F.linear(input, self._decoded(held, input.dtype), bias)
        tokens, low_rank = input.reshape(-1, input.shape[-1]), held.low_rank
        if input.is_cpu and len(held.pieces) > 1 and not held.patches:
            out = self._by_bands(tokens, held, bias)
        else:
            out = F.linear(tokens, self._decoded(replace(held, low_rank=None), input.dtype), bias)
        if low_rank:
            up, down = low_rank.factors(out.dtype)
            out.addmm_(F.linear(tokens, down), up.T)
        return out.view(*input.shape[:-1], out.shape[1])

    def _by_bands(self, tokens: Tensor, held: HeldWeight, bias: Tensor | None) -> Tensor:
        """A band is still in the CPU's cache when it is multiplied, and takes little memory."""
        out, start = tokens.new_empty(len(tokens), held.shape[0]), 0
        for rows in held.bands(tokens.numel()):  # each band reads all the tokens again
            band = rows.values(tokens.dtype, self.scratch)
            span = slice(start, start := start + len(band))
            if bias is None:
                torch.mm(tokens, band.T, out=out[:, span])
            else:
                torch.addmm(bias[span], tokens, band.T, out=out[:, span])
        return out


class PackedConvolution(PackedLayer):
    _conv_forward: Any

    def run(self, input: Tensor, *arguments: Any, **options: Any) -> Tensor:
        weight = self._decoded(self.weight.held.to(input.device), input.dtype)
        out: Tensor = self._conv_forward(
            input, weight, self._bias_for(input), *arguments, **options
        )
        return out


class PackedEmbedding(PackedLayer):
    def run(self, input: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
        held, dtype = self.weight.held, out_dtype or self.weight.dtype
        if self.weight_function:
            return F.embedding(input, self._decoded(held.to(input.device), dtype))
        rows: Tensor = held.rows(input, dtype)  # an offloaded table stays where it is
        return rows.to(input.device)


def kind_of(layer: nn.Module) -> type[PackedLayer] | None:
    """Return what would let one of ComfyUI's layers run packed, if anything would."""
    if not hasattr(layer, "forward_comfy_cast_weights"):
        return None
    if isinstance(layer, nn.Embedding):
        return PackedEmbedding
    if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return PackedConvolution
    return PackedLinear if hasattr(layer, "in_features") else None


def make_packed(layer: Any, scratch: Scratch) -> None:
    kind: Any = kind_of(layer)
    if not isinstance(layer, PackedLayer):
        layer.__class__ = _combined(kind, layer.__class__)
    layer.scratch = scratch


def packed_layers(model: nn.Module) -> dict[str, PackedLayer]:
    """Return a model's packed layers, by the key of their weight."""
    return {
        f"{name}.weight": layer
        for name, layer in model.named_modules()
        if isinstance(layer, PackedLayer) and isinstance(layer.weight, PackedTensor)
    }


@cache
def _combined(kind: type, own: type) -> type:
    return type(own.__name__, (kind, own), {})
