"""Tensors that are described now and read or computed later."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.tensor_info import TensorInfo

if TYPE_CHECKING:
    from torch import Tensor


class LazyTensor(ABC):
    info: TensorInfo

    @abstractmethod
    def read(self) -> Tensor:
        """Return a new contiguous CPU tensor."""

    def read_bytes(self) -> memoryview:
        """Return the elements in a new buffer, row-major and little-endian."""
        return bytes_of(self.read())

    def pieces(self) -> Iterator[memoryview]:
        """Yield the same bytes in order. A piece is valid only until the next is asked for."""
        yield self.read_bytes()

    def entry(self, index: int) -> LazyTensor | None:
        """Return one matrix of a stack, if this kind of tensor has its own way to."""
        return None


class RawTensor(LazyTensor):
    """A tensor whose bytes can be had without torch."""

    @abstractmethod
    def read_bytes(self) -> memoryview: ...

    def read(self) -> Tensor:
        import numpy as np
        import torch

        dtype = getattr(torch, self.info.dtype.name)
        if self.info.numel == 0:
            return torch.empty(self.info.shape, dtype=dtype)
        return torch.from_numpy(np.asarray(self.read_bytes())).view(dtype).reshape(self.info.shape)


@dataclass(frozen=True)
class Derived(LazyTensor):
    """A tensor that a function makes, each time that it is read."""

    info: TensorInfo
    compute: Callable[[], Tensor]

    def read(self) -> Tensor:
        return self.compute().contiguous()


def bytes_of(tensor: Tensor) -> memoryview:
    """View a contiguous CPU tensor of any dtype as bytes."""
    import torch

    return tensor.view(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")
