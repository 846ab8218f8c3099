"""A layer's weight as it is held: packed pieces, and the patches that go on top of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import comfy.lora
import torch
from torch import Tensor

from ....core.tensor_info import Shape
from ....kernels.dequantize.packed import PackedWeight
from .patches import FLOATS, LowRank, Patch, split

Piece = PackedWeight | Tensor


class Scratch:
    """The buffer that a model's layers decode into, one after another."""

    def __init__(self) -> None:
        self._bytes: Tensor | None = None

    def take(self, shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Return a tensor that is valid until the next is taken."""
        nbytes = math.prod(shape) * dtype.itemsize
        if self._bytes is None or self._bytes.device != device or len(self._bytes) < nbytes:
            self.release()
            with torch.inference_mode(False):  # so that it can be written in either mode
                self._bytes = torch.empty(nbytes, dtype=torch.uint8, device=device)
        return self._bytes[:nbytes].view(dtype).view(shape)

    def release(self) -> None:
        self._bytes = None


@dataclass(frozen=True, eq=False)
class HeldWeight:
    pieces: tuple[Piece, ...]
    """The rows in turn, as when a query, a key and a value are one layer. With none it is zero."""
    shape: Shape
    device: torch.device
    key: str = ""
    patches: Sequence[Patch] = ()
    """Those that need the decoded weight. `low_rank` comes after them."""
    low_rank: LowRank | None = None

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> HeldWeight:
        if len({tuple(piece.shape[1:]) for piece in pieces}) != 1:
            raise ValueError(f"cannot join the rows of {[list(piece.shape) for piece in pieces]}")
        shape = sum(piece.shape[0] for piece in pieces), *pieces[0].shape[1:]
        return cls(tuple(pieces), shape, pieces[0].device)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (*self.pieces, self.low_rank) if each is not None)

    @property
    def patched_shape(self) -> Shape:
        """A patch may widen a layer, as Flux's control LoRAs do."""
        if not self.patches:
            return self.shape
        return tuple(comfy.lora.calculate_shape(self.patches, self, self.key))

    def to(self, device: torch.device) -> HeldWeight:
        if device == self.device:
            return self
        pieces = tuple(piece.to(device) for piece in self.pieces)
        low_rank = self.low_rank and self.low_rank.to(device)
        return replace(self, pieces=pieces, device=device, low_rank=low_rank)

    def with_patches(self, key: str = "", patches: Sequence[Patch] = ()) -> HeldWeight:
        """Return the stored weight under these patches, in place of any that it has."""
        general, loras = split(patches, self.shape)
        low_rank = LowRank.of(loras, self.shape).to(self.device) if loras else None
        return replace(self, key=key, patches=general, low_rank=low_rank)

    def values(self, dtype: torch.dtype, scratch: Scratch | None = None) -> Tensor:
        """Return the weight with every patch. Patches are added in float32, and rounded once."""
        is_direct = dtype in FLOATS and not (self.patches or self.low_rank)
        values = self._stored(dtype if is_direct else torch.float32, scratch)
        if self.patches:
            originals = {self.key: _Original(self)}
            values = comfy.lora.calculate_weight(
                self.patches, values, self.key, original_weights=originals
            )
        if self.low_rank:
            values.addmm_(*self.low_rank.factors(torch.float32))
        return values.to(dtype)

    def bands(self, most_values: int) -> Iterator[HeldWeight]:
        """Yield the stored rows in turn, as many pieces at a time as have so many values."""
        largest = max(math.prod(piece.shape) for piece in self.pieces)
        count = max(1, most_values // largest)
        for start in range(0, len(self.pieces), count):
            yield HeldWeight.of(self.pieces[start : start + count])

    def rows(self, indices: Tensor, dtype: torch.dtype) -> Tensor:
        """Return `weight[indices]`, on the weight's device."""
        indices = indices.to(self.device, torch.long)
        if self.patches or self.low_rank or not self.pieces:
            return self.values(dtype)[indices]
        if len(self.pieces) == 1:
            return _rows_of(self.pieces[0], indices, dtype)
        indices = torch.arange(self.shape[0], device=self.device)[indices]  # checks the range
        out = indices.new_empty((*indices.shape, *self.shape[1:]), dtype=dtype)
        for piece in self.pieces:
            inside = (indices >= 0) & (indices < piece.shape[0])
            out[inside] = _rows_of(piece, indices[inside], dtype)
            indices = indices - piece.shape[0]
        return out

    def _stored(self, dtype: torch.dtype, scratch: Scratch | None = None) -> Tensor:
        if scratch is None:
            out = torch.empty(self.shape, dtype=dtype, device=self.device)
        else:
            out = scratch.take(self.shape, dtype, self.device)
        if not self.pieces:
            return out.zero_()
        targets = out.split([piece.shape[0] for piece in self.pieces])
        for piece, target in zip(self.pieces, targets, strict=True):
            if isinstance(piece, Tensor):
                target.copy_(piece)
            else:
                piece.decode(target)
        return out


def _rows_of(piece: Piece, indices: Tensor, dtype: torch.dtype) -> Tensor:
    if isinstance(piece, Tensor):
        return piece[indices].to(dtype)
    return piece.decode_rows(indices, dtype)


@dataclass(frozen=True)
class _Original:
    """ComfyUI's list of a weight and its patches. Only a model used as a LoRA looks at it."""

    weight: HeldWeight

    def __getitem__(self, index: int) -> tuple[Tensor]:
        return (self.weight.with_patches().values(torch.float32),)
