"""Read any lazy tensor as short runs of values, cut at the same places whatever its container."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor

from ...core.tensor_info import Shape
from ...loaders.tensors.lazy import LazyTensor
from ...loaders.tensors.stored import StoredTensor
from ...loaders.tensors.views import Reader, View

RUN_VALUES = 1 << 16  # a few of these in float64 stay in the processor's cache
RUNS_PER_READ = 32


def runs(tensor: LazyTensor, size: int = RUN_VALUES) -> Iterator[Tensor]:
    """Yield `size` values at a time, in the tensor's dtype. A run is valid until the next."""
    info = tensor.info
    dtype = getattr(torch, info.dtype.name) if info.dtype.values_per_element == 1 else torch.uint8
    size_bytes, left = size * info.dtype.itemsize, torch.empty(0, dtype=torch.uint8)
    for piece in _pieces(tensor, size * RUNS_PER_READ) if info.numel else ():
        data = torch.from_numpy(np.frombuffer(piece, np.uint8))
        if len(left):
            data = torch.cat([left, data])
        whole = len(data) - len(data) % size_bytes
        if whole:
            yield from data[:whole].view(dtype).split(size)
        left = data[whole:].clone()
    if len(left):
        yield left.view(dtype)


def _pieces(tensor: LazyTensor, most: int) -> Iterator[memoryview]:
    if not isinstance(tensor, StoredTensor | View):
        return tensor.pieces()
    reader = Reader()
    return (reader.box(tensor, shape, start) for shape, start in _boxes(tensor.info.shape, most))


def _boxes(shape: Shape, most: int) -> Iterator[tuple[Shape, Shape]]:
    """Cover `shape`, in order, with boxes of at most `most` values: their shapes and corners."""
    if prod(shape) <= most:
        yield shape, (0,) * len(shape)
        return
    rows, rest = shape[0], shape[1:]
    step = max(1, most // prod(rest))
    for row in range(0, rows, step):
        for inner, corner in _boxes(rest, most):
            yield (min(step, rows - row), *inner), (row, *corner)
