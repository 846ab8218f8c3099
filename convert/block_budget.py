"""Spend a number of bytes on GGUF's block types, where each removes the most error.

What is made small is the sum over the layers of the squared relative error. A layer's own scale
says nothing of its importance, since the next norm or layer undoes it.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.dtypes import DType
from ..core.scheme import Scheme
from ..core.tensor_info import TensorInfo
from ..kernels.quantize.encode import CannotEncodeError, encode
from ..kernels.workspace import Workspace
from .writers.gguf import aligned

SAMPLE_VALUES = 1 << 15  # which give a layer's error to about a hundredth of itself
PIECE_VALUES = 1 << 20


class Candidate(NamedTuple):
    block: DType
    nbytes: int
    squared_error: float
    """As a share of the weight's squared norm."""


def measure(weight: Tensor, blocks: Sequence[DType], workspace: Workspace) -> list[Candidate]:
    """Estimate a weight's error in some block types, all from one sample of it."""
    sample = _sample(weight.view(-1, max(block.block_values for block in blocks)))
    candidates = []
    for block in blocks:
        encoded = encode(sample, Scheme.of_blocks(block.name), workspace)
        nbytes = aligned(TensorInfo(block, weight.shape).nbytes)
        error = encoded.squared_error / (encoded.squared_norm or 1)
        candidates.append(Candidate(block, nbytes, error))
    return candidates


def spend(layers: Mapping[str, Sequence[Candidate]], spare_bytes: int) -> dict[str, Candidate]:
    """Start from each layer's first candidate, and keep taking the best step that still fits."""
    chosen = {name: candidates[0] for name, candidates in layers.items()}

    def steps_from(name: str) -> Iterable[tuple[float, str, int, int]]:
        now = chosen[name]
        for index, better in enumerate(layers[name]):
            if better.nbytes > now.nbytes and better.squared_error < now.squared_error:
                slope = (better.squared_error - now.squared_error) / (better.nbytes - now.nbytes)
                yield slope, name, now.nbytes, index

    steps = sorted(step for name in layers for step in steps_from(name))
    while steps:
        _, name, start_bytes, index = heapq.heappop(steps)
        cost = layers[name][index].nbytes - start_bytes
        if start_bytes == chosen[name].nbytes and cost <= spare_bytes:
            chosen[name], spare_bytes = layers[name][index], spare_bytes - cost
            for step in steps_from(name):
                heapq.heappush(steps, step)
    return chosen


def _sample(rows: Tensor) -> Tensor:
    """Draw rows in proportion to their squared norms, and give them all the same norm.

    A block's error grows with its norm, so a few large rows can hold most of a layer's. An even
    draw would miss them.
    """
    count = SAMPLE_VALUES // rows.shape[1]
    if len(rows) <= count:
        return rows
    pieces = rows.split(PIECE_VALUES // rows.shape[1])
    norms = torch.cat([torch.linalg.vector_norm(piece.double(), dim=1) for piece in pieces])
    ends = norms.square().cumsum(0)
    if not ends[-1].isfinite():
        raise CannotEncodeError("infinity or NaN")
    if not ends[-1]:
        return rows[:count]
    # One from each equal share, at a random place in it, so that no column is favoured.
    within = torch.rand(count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    drawn = torch.searchsorted(ends, (torch.arange(count) + within) / count * ends[-1])
    return (rows[drawn] * (norms[drawn].mean() / norms[drawn, None])).float()
