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
    """The rows in turn, as when a query, a key and a value are one layer. None means zeros."""
    shape: Shape
    device: torch.device
    key: str = ""
    patches: Sequence[Patch] = ()
    """Those that need the decoded weight. `low_rank` comes after them."""
    low_rank: LowRank | None = None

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

    def bands(self, dtype: torch.dtype, most_bytes: int, scratch: Scratch) -> Iterator[Tensor]:
        """Yield a stored matrix's rows in turn. A band is valid until the next is asked for."""
        step = max(1, most_bytes // (self.shape[1] * dtype.itemsize))
        for piece in self.pieces:
            rows = piece.shape[0]
            if isinstance(piece, Tensor):
                yield from (band.to(dtype) for band in piece.split(step))
            elif rows <= step or piece.scheme.transposed:
                yield piece.decode(scratch.take(piece.shape, dtype, self.device))
            else:
                for indices in torch.arange(rows, device=self.device).chunk(-(-rows // step)):
                    yield piece.decode_rows(indices, dtype)

    def rows(self, indices: Tensor, dtype: torch.dtype) -> Tensor:
        """Return `weight[indices]`, on the weight's device."""
        indices, (first, *others) = indices.to(self.device), self.pieces or (None,)
        if others or self.patches or self.low_rank or not isinstance(first, PackedWeight):
            return self.values(dtype)[indices]
        return first.decode_rows(indices.long(), dtype)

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


@dataclass(frozen=True)
class _Original:
    """ComfyUI's list of a weight and its patches. Only a model used as a LoRA looks at it."""

    weight: HeldWeight

    def __getitem__(self, index: int) -> tuple[Tensor]:
        return (self.weight.with_patches().values(torch.float32),)
