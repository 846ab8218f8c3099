"""Turn a stored view into plain row-major, little-endian bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.tensor_info import Shape
from ..reading.source import Blob
from .stored import StoredTensor, reach

PIECE_BYTES = 32 << 20  # a strided view is gathered in pieces, so that it is never held twice


def read_elements(stored: StoredTensor) -> NDArray[np.uint8]:
    """Return a tensor's bytes as a new flat array."""
    dtype = stored.info.dtype
    data = np.empty(stored.info.nbytes, np.uint8)
    if data.size == 0:
        return data
    elements = data.view(f"V{dtype.itemsize}").reshape(stored.info.shape)
    if stored.strides is None or _is_row_major(elements, stored.strides):
        stored.blob.read_into(data.data, stored.offset * dtype.itemsize)
    else:
        _gather(elements, stored.blob, stored.offset, stored.strides)

    # A complex number is two floats, each with its own byte order and sign.
    width = dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize
    words = data.view(f"<u{width}")
    sign_bit = words.dtype.type(1 << (8 * width - 1))
    if stored.big_endian:
        words.byteswap(inplace=True)
    if stored.conjugate and dtype.is_complex:
        words[1::2] ^= sign_bit
    if stored.negate and (dtype.is_float or dtype.is_complex):
        words ^= sign_bit
    elif stored.negate:
        np.negative(words, out=words)
    return data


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
