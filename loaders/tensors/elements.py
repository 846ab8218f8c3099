"""Turn a stored view into plain row-major, little-endian bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.dtypes import DType
from ...core.tensor_info import Shape, TensorInfo, reach
from ..reading.source import Blob

PIECE_BYTES = 32 << 20  # a strided view is gathered in pieces, so that it is never held twice


def read(info: TensorInfo, blob: Blob, offset: int, strides: Shape | None) -> NDArray[np.uint8]:
    """Return a tensor's bytes as a new flat array."""
    dtype = info.dtype
    data = np.empty(info.nbytes, np.uint8)
    if data.size == 0:
        return data
    elements = data.view(f"V{dtype.itemsize}").reshape(info.shape)
    if strides is None or _is_row_major(elements, strides):
        blob.read_into(data.data, offset * dtype.itemsize)
    else:
        _gather(elements, blob, offset, strides)
    return data


def make_plain(
    data: NDArray[np.uint8], dtype: DType, big_endian: bool, conjugate: bool, negate: bool
) -> None:
    """Carry out, in place, what a pickle only notes beside the bytes."""
    # A complex number is two floats, each with its own byte order and sign.
    width = dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize
    words = data.view(f"<u{width}")
    sign_bit = words.dtype.type(1 << (8 * width - 1))
    if big_endian:
        words.byteswap(inplace=True)
    if conjugate and dtype.is_complex:
        words[1::2] ^= sign_bit
    if negate and (dtype.is_float or dtype.is_complex):
        words ^= sign_bit
    elif negate:
        np.negative(words, out=words)


def _is_row_major(elements: NDArray[Any], strides: Shape) -> bool:
    return all(
        size == 1 or stride * elements.itemsize == dense
        for size, stride, dense in zip(elements.shape, strides, elements.strides, strict=True)
    )


def _gather(out: NDArray[Any], blob: Blob, offset: int, strides: Shape) -> None:
    """Fill `out` from a strided view, halving the view until the bytes under it are few."""
    span_bytes = reach(out.shape, strides) * out.itemsize
    if span_bytes > PIECE_BYTES:
        axis = max(range(out.ndim), key=lambda axis: (out.shape[axis] - 1) * strides[axis])
        half = out.shape[axis] // 2
        first, second = np.split(out, [half], axis)
        _gather(first, blob, offset, strides)
        _gather(second, blob, offset + half * strides[axis], strides)
        return
    span = np.empty(span_bytes, np.uint8)
    blob.read_into(span.data, offset * out.itemsize)
    byte_strides = [stride * out.itemsize for stride in strides]
    out[...] = np.lib.stride_tricks.as_strided(span.view(out.dtype), out.shape, byte_strides)
