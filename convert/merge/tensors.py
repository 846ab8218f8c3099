"""One tensor of a base model with an adapter's change to it, computed when it is read."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...core.dtypes import DType
from ...core.errors import CheckpointError
from ...core.tensor_info import TensorInfo
from ...core.text import quoted
from ...formats.lora.peft import PeftAdapter
from ...kernels.devices import CPU
from ...kernels.nn.lora import MERGE_LORA
from ...kernels.registry import Call
from ...kernels.workspace import Workspace
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived, LazyTensor
from .changes import Change

BLOCK_VALUES = 1 << 20  # so that float32 copies stay small beside the weight itself


@dataclass(frozen=True)
class Step:
    """A change, the LoRA that holds its parts, and how strongly it is applied."""

    change: Change
    lora: Checkpoint
    strength: float

    def apply(self, values: Tensor) -> None:
        update, place = self.change.update, self.change.place
        exact = torch.promote_types(values.dtype, torch.float32)
        parts = {role: self.lora[name].to(exact) for role, name in update.parts.items()}
        apply = self.change.applier(
            parts,
            self.strength,
            lambda block, *rest: MERGE_LORA.run(Call.like(block), block, *rest),
        )
        rows = self.change.matrix(values)[place.start : place.start + place.size]
        if update.has_column_magnitudes:
            apply(rows, slice(None))
        else:
            workspace = Workspace(CPU, BLOCK_VALUES)
            workspace.run_by_rows(MERGE_LORA, lambda span, _: apply(rows, span), rows.shape)


@dataclass(frozen=True, eq=False)
class Updated(LazyTensor):
    """A weight after some steps, which are taken in float32. It is rounded once."""

    info: TensorInfo
    original: LazyTensor
    steps: tuple[Step, ...]

    def read(self) -> Tensor:
        values = self.original.read()
        dtype, lora = values.dtype, self.steps[-1].lora
        if len(self.steps) > 1:
            values = values.to(torch.promote_types(dtype, torch.float32))
        for step in self.steps:
            step.apply(values)
        return _finite(values.to(dtype), lora, self.steps[-1].change.update.layer)


def with_step(weight: LazyTensor, step: Step) -> LazyTensor:
    _check_is_float(weight, step.lora, step.change.update.layer)
    if isinstance(weight, Updated):
        return replace(weight, steps=(*weight.steps, step))
    return Updated(weight.info, weight, (step,))


def with_rows(embedding: LazyTensor, adapter: PeftAdapter, module: str) -> LazyTensor:
    """Replace the rows of the tokens that were trained."""
    name, rows = adapter.token_rows[module], adapter.token_indices(module)
    tokens, *width = embedding.info.shape
    check_length(adapter, name, len(rows) * math.prod(width))
    if beyond := [row for row in rows if not 0 <= row < tokens]:
        raise adapter.error(
            f"it trains token {beyond[0]:,}, and the base has {tokens:,}.",
            "Resize the base as it was for training.",
        )

    _check_is_float(embedding, adapter.checkpoint, module)

    def compute() -> Tensor:
        values = embedding.read()
        values[rows] = adapter.checkpoint[name].view(-1, *width).to(values.dtype)
        return _finite(values, adapter.checkpoint, module)

    return Derived(embedding.info, compute)


def cast(tensor: LazyTensor, dtype: DType, holder: Checkpoint, name: str) -> LazyTensor:
    """Give a tensor of floats another dtype."""
    if tensor.info.dtype == dtype or not (dtype.is_float and tensor.info.dtype.is_float):
        return tensor
    return Derived(
        replace(tensor.info, dtype=dtype),
        lambda: _finite(tensor.read().to(getattr(torch, dtype.name)), holder, name),
    )


def _check_is_float(tensor: LazyTensor, lora: Checkpoint, name: str) -> None:
    if not tensor.info.dtype.is_float:
        raise CheckpointError(
            lora.path,
            f"the base has {tensor.info.dtype} for {quoted(name)}.",
            "Give its original weights.",
        )


def _finite(values: Tensor, lora: Checkpoint, name: str) -> Tensor:
    if values.numel() and not all(end.isfinite() for end in values.aminmax()):
        dtype = str(values.dtype).removeprefix("torch.")
        raise CheckpointError(
            lora.path,
            f"merging gives {quoted(name)} values that are NaN or beyond {dtype}.",
            "Its training probably diverged; take an earlier save.",
        )
    return values


def check_length(adapter: PeftAdapter, name: str | None, wanted: int) -> None:
    if name and (found := adapter.checkpoint.info(name).numel) != wanted:
        raise adapter.error(
            f"{quoted(name)} has {found:,} values, not {wanted:,}.",
            "Check that the adapter is whole and belongs to this base.",
        )
