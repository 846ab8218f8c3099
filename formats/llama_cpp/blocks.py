"""Reshape, reorder and join tensors without decoding them.

Each row of a quantized GGUF tensor is whole blocks, so its rows can be moved as bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ...core.dtypes import DType
from ...core.errors import WeightsmithError
from ...core.tensor_info import Shape, TensorInfo
from ...loaders.containers.gguf.file import BlockTensor
from ...loaders.tensors.lazy import Derived, LazyTensor, RawTensor

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Computed(RawTensor):
    """A tensor whose bytes are made when it is read. They may be quantized blocks."""

    info: TensorInfo
    compute: Callable[[], memoryview]

    def read_bytes(self) -> memoryview:
        return self.compute()

    def read(self) -> Tensor:
        if self.info.dtype.block_values > 1:
            raise WeightsmithError(
                f"This tensor is quantized ({self.info.dtype}).", "Dequantize the model first."
            )
        return super().read()


def reshaped(tensor: LazyTensor, shape: Shape) -> LazyTensor:
    info = TensorInfo(tensor.info.dtype, shape)
    if isinstance(tensor, BlockTensor):
        return replace(tensor, info=info)
    return Computed(info, tensor.read_bytes)


def in_halves(tensor: LazyTensor, heads: int) -> LazyTensor:
    """Put each head's even rows before its odd ones."""

    def compute() -> memoryview:
        pairs = _bytes(tensor).reshape(heads, tensor.info.shape[0] // heads // 2, 2, -1)
        return pairs.swapaxes(1, 2).flatten().data

    return Computed(tensor.info, compute)


def joined(tensors: Sequence[LazyTensor]) -> LazyTensor:
    """Put the rows of tensors of one dtype and width below each other."""
    first = tensors[0].info
    shape = (sum(tensor.info.shape[0] for tensor in tensors), *first.shape[1:])
    return Computed(
        TensorInfo(first.dtype, shape), lambda: np.concatenate([*map(_bytes, tensors)]).data
    )


def padded(tensor: LazyTensor, rows: int) -> LazyTensor:
    """Add zeros, up to `rows` rows. In every block type, a block of zero bytes has the scale 0."""
    shape = tensor.info.shape
    rest = TensorInfo(tensor.info.dtype, (rows - shape[0], *shape[1:]))
    return joined([tensor, Computed(rest, lambda: np.zeros(rest.nbytes, np.uint8).data)])


def less_one(norm: LazyTensor) -> LazyTensor:
    """Undo the 1 that the converter adds to Gemma's norms, which it never quantizes."""
    return Derived(norm.info, lambda: norm.read() - 1)


def cast(tensor: LazyTensor, dtype: DType) -> LazyTensor:
    def compute() -> Tensor:
        import torch

        return tensor.read().to(getattr(torch, dtype.name))

    is_same = tensor.info.dtype == dtype
    return tensor if is_same else Derived(TensorInfo(dtype, tensor.info.shape), compute)


def _bytes(tensor: LazyTensor) -> np.typing.NDArray[np.uint8]:
    return np.frombuffer(tensor.read_bytes(), np.uint8)
