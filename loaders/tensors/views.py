"""Lazy tensors that are windows on others, or put together from them.

A view passes the array that is to be filled down to the files, so however deeply views are nested,
only the bytes that are asked for are read, and they are read a band of rows at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.tensor_info import Shape, TensorInfo
from .lazy import LazyTensor, RawTensor
from .stored import StoredTensor

BAND_BYTES = 8 << 20  # larger bands are no faster

Array = NDArray[Any]
"""Elements as unsigned integers of their width, so that no bit is interpreted."""


@dataclass
class Reader:
    """Reads tensors in turn. One that must be computed whole is kept while the next needs it."""

    _current: dict[int, tuple[LazyTensor, Array]] = field(default_factory=dict)
    _previous: dict[int, tuple[LazyTensor, Array]] = field(default_factory=dict)

    def bands(self, tensor: LazyTensor) -> Iterator[memoryview]:
        """Yield a tensor's bytes in order, cut at the same rows for any two of one shape."""
        self._previous, self._current = self._current, {}
        info = tensor.info
        if info.nbytes <= BAND_BYTES:
            yield self.box(tensor, info.shape, (0,) * len(info.shape))
            return
        rows, *rest = info.shape
        step = max(1, BAND_BYTES * rows // info.nbytes)
        for row in range(0, rows, step):
            yield self.box(tensor, (min(step, rows - row), *rest), (row, *(0 for _ in rest)))

    def box(self, tensor: LazyTensor, shape: Shape, start: Shape) -> memoryview:
        """Return the bytes of a part of a tensor."""
        data = np.empty(TensorInfo(tensor.info.dtype, shape).nbytes, np.uint8)
        if data.size:
            self.fill(_elements(data.data, tensor, shape), tensor, start)
        return data.data

    def fill(self, out: Array, tensor: LazyTensor, start: Shape) -> None:
        """Fill `out` with the elements of `tensor` from the corner `start` on."""
        if isinstance(tensor, View):
            tensor.fill(out, start, self)
        elif isinstance(tensor, StoredTensor):
            out[...] = _elements(_part(tensor, out.shape, start).read_bytes(), tensor, out.shape)
        else:
            out[...] = self._computed(tensor)[_slices(start, out.shape)]

    def _computed(self, tensor: LazyTensor) -> Array:
        key = id(tensor)
        if key in self._previous:
            self._current[key] = self._previous.pop(key)
        if key not in self._current:
            self._previous.clear()
            self._current[key] = tensor, _elements(tensor.read_bytes(), tensor, tensor.info.shape)
        return self._current[key][1]


@dataclass(frozen=True, eq=False)
class View(RawTensor):
    info: TensorInfo
    fill: Callable[[Array, Shape, Reader], None]
    """Fills an array with this tensor's elements from a corner on."""

    def pieces(self) -> Iterator[memoryview]:
        return Reader().bands(self)

    def read_bytes(self) -> memoryview:
        return Reader().box(self, self.info.shape, (0,) * len(self.info.shape))


def tiled(info: TensorInfo, tiles: Sequence[tuple[Shape, LazyTensor]]) -> LazyTensor:
    """Lay out tiles, each with the place of its corner. They may overhang. None gives zeros."""

    def fill(out: Array, start: Shape, reader: Reader) -> None:
        if not tiles:
            out[...] = 0
        for corner, tile in tiles:
            inside, inner_start = [], []
            for at, size, first, count in zip(
                corner, tile.info.shape, start, out.shape, strict=True
            ):
                low, high = max(at, first), min(at + size, first + count)
                if low >= high:
                    break
                inside.append(slice(low - first, high - first))
                inner_start.append(low - at)
            else:
                reader.fill(out[tuple(inside)] if inside else out, tile, tuple(inner_start))

    return View(info, fill)


def one_of(copies: Sequence[LazyTensor], differ: Callable[[int], Exception]) -> LazyTensor:
    """Stand for tensors that must be equal. `differ` makes the error for the first that is not."""

    def fill(out: Array, start: Shape, reader: Reader) -> None:
        reader.fill(out, copies[0], start)
        other = np.empty_like(out)
        for index, copy in enumerate(copies[1:], 1):
            reader.fill(other, copy, start)
            if not np.array_equal(out, other):
                raise differ(index)

    return View(copies[0].info, fill)


def window(tensor: LazyTensor, axis: int, start: int, size: int) -> LazyTensor:
    """Return `size` rows (or columns) from `start` on."""
    if size == tensor.info.shape[axis]:
        return tensor
    return tiled(_resized(tensor, axis, size), [(_corner(tensor, axis, -start), tensor)])


def chunk(tensor: LazyTensor, axis: int, index: int, count: int) -> LazyTensor:
    """Return one of `count` equal windows."""
    size = tensor.info.shape[axis] // count
    return window(tensor, axis, index * size, size)


def join(tensors: Sequence[LazyTensor], axis: int) -> LazyTensor:
    """Concatenate tensors that agree in dtype and in their other sides."""
    if len(tensors) == 1:
        return tensors[0]
    *starts, size = accumulate((tensor.info.shape[axis] for tensor in tensors), initial=0)
    tiles = [(_corner(t, axis, start), t) for start, t in zip(starts, tensors, strict=True)]
    return tiled(_resized(tensors[0], axis, size), tiles)


def zeros_like(tensor: LazyTensor, axis: int, size: int) -> LazyTensor:
    return tiled(_resized(tensor, axis, size), [])


def transposed(matrix: LazyTensor) -> LazyTensor:
    info = TensorInfo(matrix.info.dtype, matrix.info.shape[::-1])
    return View(info, lambda out, start, reader: reader.fill(out.T, matrix, start[::-1]))


def stack(tensors: Sequence[LazyTensor]) -> LazyTensor:
    def fill(out: Array, start: Shape, reader: Reader) -> None:
        for index in range(len(out)):
            reader.fill(out[index, ...], tensors[start[0] + index], start[1:])

    first = tensors[0].info
    return View(TensorInfo(first.dtype, (len(tensors), *first.shape)), fill)


def unstack(tensor: LazyTensor) -> list[LazyTensor]:
    def entry(index: int) -> LazyTensor:
        info = TensorInfo(tensor.info.dtype, tensor.info.shape[1:])
        return View(info, lambda out, at, reader: reader.fill(out[None], tensor, (index, *at)))

    return [tensor.entry(index) or entry(index) for index in range(tensor.info.shape[0])]


def are_equal(first: LazyTensor, second: LazyTensor) -> bool:
    """Compare two tensors bit for bit."""
    if first.info != second.info:
        return False
    pairs = zip(Reader().bands(first), Reader().bands(second), strict=True)
    return all(np.array_equal(ours, theirs) for ours, theirs in pairs)


def _resized(tensor: LazyTensor, axis: int, size: int) -> TensorInfo:
    shape = tensor.info.shape
    return TensorInfo(tensor.info.dtype, (*shape[:axis], size, *shape[axis + 1 :]))


def _corner(tensor: LazyTensor, axis: int, at: int) -> Shape:
    return tuple(at if index == axis else 0 for index in range(len(tensor.info.shape)))


def _slices(start: Shape, shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(first, first + count) for first, count in zip(start, shape, strict=True))


def _elements(data: memoryview, tensor: LazyTensor, shape: Shape) -> Array:
    width = tensor.info.dtype.itemsize
    return np.frombuffer(data, f"u{width}" if width <= 8 else f"V{width}").reshape(shape)


def _part(tensor: StoredTensor, shape: Shape, start: Shape) -> StoredTensor:
    whole = tensor.info.shape
    if shape == whole:
        return tensor
    strides = tensor.strides or tuple(prod(whole[axis + 1 :]) for axis in range(len(whole)))
    offset = tensor.offset + sum(at * stride for at, stride in zip(start, strides, strict=True))
    info = TensorInfo(tensor.info.dtype, shape)
    return replace(tensor, info=info, offset=offset, strides=strides)
