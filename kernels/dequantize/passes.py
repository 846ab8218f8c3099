"""A list of tensor operations that is set up once and then run on each tile of a matrix.

A pass over a tile that is in cache takes about ten microseconds. Making its views, its output and
its constants anew for every tile would take as long again.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from ...core.tensor_info import Shape
from ..buffers import empty

CACHE_LINE_BYTES = 64
HUGE_PAGE_BYTES = 2 << 20
SCRATCH_BYTES = 16 << 20  # only the pages that are used take memory


class _ThreadScratch(threading.local):
    """Each thread's scratch memory. Fresh pages for every matrix would add a tenth to its time."""

    def __init__(self) -> None:
        pages = empty((SCRATCH_BYTES + HUGE_PAGE_BYTES,), torch.uint8)
        self.memory = pages[-pages.data_ptr() % HUGE_PAGE_BYTES :][:SCRATCH_BYTES]


_thread_scratch = _ThreadScratch()


class Tiles(list[Any]):
    """An argument that is another for each tile."""


class Passes:
    """A thread sets up and runs one at a time, because they share their scratch memory."""

    def __init__(self, tile_count: int) -> None:
        self.tile_count = tile_count
        self._free = _thread_scratch.memory
        self._passes: list[tuple[Callable[..., object], Iterable[Sequence[object]]]] = []

    def tiles(self, whole: Any) -> Tiles:
        """Cut a tensor or an array into this many equal parts along its first axis."""
        return Tiles(whole.reshape(self.tile_count, -1, *whole.shape[1:]))

    def add(self, operation: Callable[..., object], *arguments: object, **options: object) -> None:
        columns = [a if isinstance(a, Tiles) else repeat(a, self.tile_count) for a in arguments]
        call = partial(operation, **options) if options else operation
        self._passes.append((call, zip(*columns, strict=True)))

    def scratch(self, shape: Shape, dtype: torch.dtype) -> Tensor:
        """Return a tensor that every tile uses in turn."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes > len(self._free):
            return empty(shape, dtype)
        taken, self._free = self._free[:nbytes], self._free[nbytes + -nbytes % CACHE_LINE_BYTES :]
        return taken.view(dtype).view(shape)

    def copy(self, source: Tensor | Tiles, dtype: torch.dtype) -> Tensor:
        """Return a scratch tensor that is filled with `source` at this point."""
        shape: Shape = source[0].shape if isinstance(source, Tiles) else source.shape
        scratch = self.scratch(shape, dtype)
        self.add(Tensor.copy_, scratch, source)
        return scratch

    def update(self, operation: Callable[..., object], scratch: Tensor, number: float) -> None:
        """Apply an in-place operation with a constant. Bit masks may have their top bit set."""
        self.add(operation, scratch, constant(number, scratch.dtype))

    def run(self) -> None:
        calls = [call for call, _ in self._passes]
        for tile in zip(*(arguments for _, arguments in self._passes), strict=True):
            for call, arguments in zip(calls, tile, strict=True):
                call(*arguments)


def constant(number: float, dtype: torch.dtype) -> Tensor:
    """Return a number as a tensor. An integer wraps around to fit."""
    if isinstance(number, int):
        number = (number + (1 << 63)) % (1 << 64) - (1 << 63)
    return torch.tensor(number).to(dtype)
