"""Put a checkpoint's weights into a torch module."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..core.errors import WeightsMismatchError
from ..core.progress import Progress, no_progress
from ..core.text import examples, quoted
from .adapt import AdaptReport, adapt_keys, tied_names
from .checkpoint import Checkpoint


def load_weights(
    module: nn.Module,
    checkpoint: Checkpoint,
    *,
    device: torch.device | str = "cpu",
    progress: Progress = no_progress,
) -> AdaptReport:
    """Adapt the checkpoint's names to `module` and load it strictly, one tensor at a time.

    Values take the dtypes that the module has. Tensors of the module that are on the meta device
    are replaced by new ones on `device`; the others are overwritten where they are.
    """
    adapted, report = adapt_keys(checkpoint, module)
    targets = module.state_dict(keep_vars=True)
    _refuse_codes(adapted, targets)
    groups = [group for group in tied_names(module) if any(name in adapted for name in group)]
    total_bytes, done_bytes = adapted.nbytes or 1, 0
    for group in groups:
        stored = [name for name in group if name in adapted]
        value = _read_tied(adapted, stored)
        target = targets[group[0]]
        if target.is_meta:
            _replace(module, group, target, value.to(device, target.dtype))
        else:
            with torch.no_grad():
                target.copy_(value)
        done_bytes += value.nbytes * len(stored)
        progress(done_bytes / total_bytes)
    return report


def _refuse_codes(checkpoint: Checkpoint, targets: dict[str, Tensor]) -> None:
    """Casting a quantized weight's integers to floats would load without a word."""
    floats = (name for name in checkpoint if targets[name].is_floating_point())
    if codes := [name for name in floats if not checkpoint.info(name).dtype.is_float]:
        raise WeightsMismatchError(
            f"{checkpoint.path}: the model needs floats for {examples(codes)}, and the file has "
            f"{checkpoint.info(codes[0]).dtype}. If it is quantized, dequantize it first."
        )


def _read_tied(checkpoint: Checkpoint, names: list[str]) -> Tensor:
    value = checkpoint[names[0]]
    for name in names[1:]:
        if not torch.equal(checkpoint[name], value):
            raise WeightsMismatchError(
                f"{checkpoint.path}: {quoted(names[0])} and {quoted(name)} differ, but the model "
                "ties them to one tensor. Build the model with untied weights."
            )
    return value


def _replace(module: nn.Module, names: list[str], old: Tensor, value: Tensor) -> None:
    if isinstance(old, nn.Parameter):
        value = nn.Parameter(value, old.requires_grad)
    for name in names:
        owner, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner), attribute, value)
