"""One tensor of a base model with an adapter's change to it, computed when it is read."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ...core.dtypes import DType
from ...core.text import quoted
from ...formats.lora.peft import PeftAdapter
from ...kernels.devices import CPU
from ...kernels.nn.lora import MERGE_LORA
from ...kernels.registry import Call
from ...kernels.workspace import Workspace
from ...loaders.tensors.lazy import Derived, LazyTensor

BLOCK_VALUES = 1 << 20  # so that float32 copies stay small beside the weight itself


def with_update(
    weight: LazyTensor, adapter: PeftAdapter, module: str, transposed: bool
) -> LazyTensor:
    """Add scale × B·A in float32 and round once. DoRA then gives each output's row its length."""
    layer, scale, stored = adapter.layers[module], adapter.scale(module), adapter.checkpoint
    _check_length(adapter, layer.magnitude, stored.info(layer.b).shape[0])

    def update(values: Tensor) -> None:
        rows = values.T if transposed else values.flatten(1)  # [out, in], a view
        exact = torch.promote_types(values.dtype, torch.float32)
        a, b = (stored[name].flatten(1).to(exact) for name in (layer.a, layer.b))
        lengths = stored[layer.magnitude].reshape(-1, 1).to(exact) if layer.magnitude else None

        def work(span: slice, device: torch.device) -> None:
            block, own = rows[span], None if lengths is None else lengths[span]
            block.copy_(MERGE_LORA.run(Call.like(block), block, a, b[span], scale, own))

        Workspace(CPU, BLOCK_VALUES).run_by_rows(MERGE_LORA, work, rows.shape)

    return _changed(weight, update, adapter, module)


def with_bias(bias: LazyTensor, adapter: PeftAdapter, name: str, scale: float) -> LazyTensor:
    _check_length(adapter, name, bias.info.numel)
    return _changed(bias, lambda b: b.add_(adapter.checkpoint[name].float() * scale), adapter, name)


def with_rows(embedding: LazyTensor, adapter: PeftAdapter, module: str) -> LazyTensor:
    """Replace the rows of the tokens that were trained."""
    name, rows = adapter.token_rows[module], adapter.token_indices(module)
    tokens, *width = embedding.info.shape
    _check_length(adapter, name, len(rows) * math.prod(width))
    if beyond := [row for row in rows if not 0 <= row < tokens]:
        raise adapter.error(
            f"it trains token {beyond[0]:,}, and the base has {tokens:,}.",
            "Resize the base as it was for training.",
        )

    def update(values: Tensor) -> None:
        values[rows] = adapter.checkpoint[name].view(-1, *width).to(values.dtype)

    return _changed(embedding, update, adapter, module)


def cast(tensor: LazyTensor, dtype: DType, adapter: PeftAdapter, name: str) -> LazyTensor:
    """Give one of the adapter's tensors the dtype that the base has in its place."""
    if tensor.info.dtype == dtype or not (dtype.is_float and tensor.info.dtype.is_float):
        return tensor
    return Derived(
        replace(tensor.info, dtype=dtype),
        lambda: _finite(tensor.read().to(getattr(torch, dtype.name)), adapter, name),
    )


def _changed(
    tensor: LazyTensor, change: Callable[[Tensor], object], adapter: PeftAdapter, name: str
) -> LazyTensor:
    if not tensor.info.dtype.is_float:
        raise adapter.error(
            f"the base has {tensor.info.dtype} for {quoted(name)}.", "Give its original weights."
        )

    def compute() -> Tensor:
        values = tensor.read()
        change(values)
        return _finite(values, adapter, name)

    return Derived(tensor.info, compute)


def _finite(values: Tensor, adapter: PeftAdapter, name: str) -> Tensor:
    if not all(end.isfinite() for end in values.aminmax()):
        dtype = str(values.dtype).removeprefix("torch.")
        raise adapter.error(
            f"merging gives {quoted(name)} values that are NaN or beyond {dtype}.",
            "Its training probably diverged; take an earlier save.",
        )
    return values


def _check_length(adapter: PeftAdapter, name: str | None, wanted: int) -> None:
    if name and (found := adapter.checkpoint.info(name).numel) != wanted:
        raise adapter.error(
            f"{quoted(name)} has {found:,} values, not {wanted:,}.",
            "Check that the adapter is whole and belongs to this base.",
        )
