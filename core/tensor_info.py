"""What a header says about a tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .dtypes import DType

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's element type and shape, known without reading it."""

    dtype: DType
    shape: Shape

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel // self.dtype.block_values * self.dtype.itemsize


def reach(shape: Shape, strides: Shape) -> int:
    """Count the elements from a strided view's first to its last, gaps included."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
