"""Give a packed model under diffusers' names those of ComfyUI, which fuses query, key and value.

ComfyUI's own conversion would decode what it fuses. So it is run on the numbers of the rows, which
then say where each row goes.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

import comfy.model_detection as detection
import torch
from torch import Tensor

from .tensor import PackedTensor, joined

State = dict[str, Tensor]


def has_names_to_fuse(state: State, metadata: Mapping[str, str]) -> bool:
    state = _without_prefix(state)
    if detection.model_config_from_unet(state, "", metadata=dict(metadata)):
        return False
    return detection.convert_diffusers_mmdit(_row_numbers(state), "") is not None


def fused(state: State) -> tuple[State, list[str]]:
    """Return the tensors under ComfyUI's names, and the names that it has no place for."""
    state = _without_prefix(state)
    tensors, numbers = list(state.values()), _row_numbers(state)
    starts = torch.stack([rows[0] for rows in numbers.values()])

    def gathered(rows: Tensor) -> Tensor:
        owners = torch.bucketize(rows, starts, right=True) - 1
        sources, counts = owners.unique_consecutive(return_counts=True)
        runs = zip(sources.tolist(), rows.split(counts.tolist()), strict=True)
        pieces = [_rows_of(tensors[source], run - starts[source]) for source, run in runs]
        return pieces[0] if len(pieces) == 1 else joined(pieces)

    converted = detection.convert_diffusers_mmdit(numbers, "")  # it takes out what it uses
    return {name: gathered(rows) for name, rows in converted.items()}, list(numbers)


def _without_prefix(state: State) -> State:
    prefix = detection.unet_prefix_from_state_dict(state)
    return {n.removeprefix(prefix): t for n, t in state.items() if n.startswith(prefix)} or state


def _row_numbers(state: State) -> State:
    """Number the rows of all tensors in one run. A tensor without rows counts as one."""
    starts = [0, *accumulate(max((1, *tensor.shape[:1])) for tensor in state.values())]
    return {name: torch.arange(starts[i], starts[i + 1]) for i, name in enumerate(state)}


def _rows_of(tensor: Tensor, rows: Tensor) -> Tensor:
    if torch.equal(rows, torch.arange(max((1, *tensor.shape[:1])))):
        return tensor
    if isinstance(tensor, PackedTensor):  # only the last layer's scale and shift change places
        return tensor.held.rows(rows, torch.float32)
    return tensor[rows]
