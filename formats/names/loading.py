"""Put a checkpoint's weights into a torch module."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import torch
from torch import Tensor, nn

from ...core.errors import WeightsMismatchError
from ...core.progress import Progress, no_progress
from ...core.text import examples, quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.stored import StoredTensor
from .adapt import AdaptReport, adapt_keys, tied_names

MAX_READERS = 4  # copying and checksumming keep a core each busy, and more gain little
READ_AHEAD_BYTES = 256 << 20


def load_weights(
    module: nn.Module,
    checkpoint: Checkpoint,
    *,
    device: torch.device | str = "cpu",
    progress: Progress = no_progress,
) -> AdaptReport:
    """Adapt the checkpoint's names to `module` and load it strictly, a few tensors at a time.

    Values take the dtypes that the module has. Tensors of the module that are on the meta device
    are replaced by new ones on `device`; the others are overwritten where they are.
    """
    adapted, report = adapt_keys(checkpoint, module)
    targets = module.state_dict(keep_vars=True)
    _refuse_codes(adapted, targets)
    groups = [group for group in tied_names(module) if any(name in adapted for name in group)]
    total_bytes, done_bytes = adapted.nbytes or 1, 0
    stored = [[name for name in group if name in adapted] for group in groups]
    with closing(_read_each(adapted, stored)) as values:
        for group, names, value in zip(groups, stored, values, strict=True):
            target = targets[group[0]]
            if target.is_meta:
                _replace(module, group, target, value.to(device, target.dtype))
            else:
                with torch.no_grad():
                    target.copy_(value)
            done_bytes += value.nbytes * len(names)
            progress(done_bytes / total_bytes)
    return report


def _refuse_codes(checkpoint: Checkpoint, targets: dict[str, Tensor]) -> None:
    """Casting a quantized weight's integers to floats would load without a word."""
    floats = (name for name in checkpoint if targets[name].is_floating_point())
    if codes := [name for name in floats if not checkpoint.info(name).dtype.is_float]:
        raise WeightsMismatchError(
            f"the model needs floats for {examples(codes)}, and the file has "
            f"{checkpoint.info(codes[0]).dtype}.",
            "If it is quantized, dequantize it first.",
            path=checkpoint.path,
        )


def _read_each(checkpoint: Checkpoint, groups: list[list[str]]) -> Generator[Tensor, None, None]:
    """Yield each group's value in order, while threads read a little ahead."""
    if not all(isinstance(tensor, StoredTensor) for tensor in checkpoint.tensors.values()):
        # What is computed, such as a dequantized weight, has threads and a memory bound of its own.
        yield from (_read_tied(checkpoint, names) for names in groups)
        return
    pending: deque[tuple[Future[Tensor], int]] = deque()
    ahead_bytes = 0
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_READERS)) as readers:
        for names in groups:
            nbytes = checkpoint.info(names[0]).nbytes
            ahead_bytes += nbytes
            while pending and ahead_bytes > READ_AHEAD_BYTES:
                ahead_bytes -= pending[0][1]
                yield pending.popleft()[0].result()
            pending.append((readers.submit(_read_tied, checkpoint, names), nbytes))
        while pending:
            yield pending.popleft()[0].result()


def _read_tied(checkpoint: Checkpoint, names: list[str]) -> Tensor:
    value = checkpoint[names[0]]
    for name in names[1:]:
        if not torch.equal(checkpoint[name], value):
            raise WeightsMismatchError(
                f"{quoted(names[0])} and {quoted(name)} differ, but the model ties them to one "
                "tensor.",
                "Build the model with untied weights.",
                path=checkpoint.path,
            )
    return value


def _replace(module: nn.Module, names: list[str], old: Tensor, value: Tensor) -> None:
    if isinstance(old, nn.Parameter):
        value = nn.Parameter(value, old.requires_grad)
    for name in names:
        owner, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner), attribute, value)
