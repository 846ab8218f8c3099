"""A tensor as a file stores it: a strided view into a run of bytes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

from ...core.tensor_info import Shape, TensorInfo, reach
from ..reading.source import Blob, MalformedError, RefusedError
from .lazy import RawTensor

MAX_DIMENSIONS = 32  # what NumPy 1 can hold; no weight comes close
MAX_ELEMENTS = 1 << 56  # keeps every byte count within 64 bits
MAX_EXPANSION_BYTES = 1 << 30  # a stride of 0 lets four stored bytes claim any size


@dataclass(frozen=True)
class StoredTensor(RawTensor):
    """A lazy tensor in a blob. `offset` and `strides` count elements; no strides is row-major."""

    info: TensorInfo
    blob: Blob
    offset: int = 0
    strides: Shape | None = None
    big_endian: bool = False
    conjugate: bool = False
    negate: bool = False

    def check_bounds(self) -> None:
        """Refuse a view that reaches outside its blob."""
        if self.info.numel == 0:
            return
        count = self.info.numel if self.strides is None else reach(self.info.shape, self.strides)
        end_byte = (self.offset + count) * self.info.dtype.itemsize
        if end_byte > self.blob.size:
            raise MalformedError(
                f"its shape, offset and strides reach byte {end_byte:,} "
                f"of a storage of {self.blob.size:,} bytes"
            )

    def read_bytes(self) -> memoryview:
        from . import elements

        data = elements.read(self.info, self.blob, self.offset, self.strides)
        elements.make_plain(data, self.info.dtype, self.big_endian, self.conjugate, self.negate)
        return data.data


def check_expansion(tensors: Iterable[StoredTensor]) -> None:
    """Refuse views that together claim far more bytes than their storages hold."""
    extra_bytes = sum(max(0, tensor.info.nbytes - tensor.blob.size) for tensor in tensors)
    if extra_bytes > MAX_EXPANSION_BYTES:
        raise RefusedError(
            f"its tensors are expanded to {extra_bytes:,} bytes more than it stores, and the limit "
            f"is {MAX_EXPANSION_BYTES:,}.",
            "Save them without expanding them.",
        )


def as_count(value: object, what: str) -> int:
    """Check a size or offset that came from a file."""
    if type(value) is not int or not 0 <= value <= MAX_ELEMENTS:
        raise MalformedError(f"its {what} is negative, too large or not a whole number")
    return value


def as_counts(value: object, what: str) -> Shape:
    """Check a list of sizes, one per dimension, that came from a file."""
    if not isinstance(value, (tuple, list)) or len(value) > MAX_DIMENSIONS:
        raise MalformedError(f"its {what} is not a list of at most {MAX_DIMENSIONS} numbers")
    return tuple([as_count(item, what) for item in value])


def as_shape(value: object) -> Shape:
    """Check a shape that came from a file."""
    shape = as_counts(value, "shape")
    if prod(filter(None, shape)) > MAX_ELEMENTS:  # torch multiplies out an empty tensor's sides too
        raise MalformedError("its shape is too large")
    return shape
