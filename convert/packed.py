"""A quantized checkpoint as a lazy view whose weights can also be read without decoding them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..kernels.dequantize.packed import PackedWeight
from ..loaders.checkpoint import Checkpoint
from .dequantize import _Decoded, dequantize


@dataclass(frozen=True)
class Packable(_Decoded):
    def read_packed(self) -> PackedWeight:
        return PackedWeight(self.weight.scheme, self.weight.shape, self._parts())


def packable(checkpoint: Checkpoint, **options: Any) -> Checkpoint:
    """Return what `dequantize` does, with each quantized matrix or kernel as a `Packable`.

    It stays one when it is renamed. A view that changes its values is plain, and so is a weight
    that was dequantized before.
    """
    view = dequantize(checkpoint, **options)[0]
    packed = {
        name: Packable(**vars(tensor))
        for name, tensor in view.tensors.items()
        if isinstance(tensor, _Decoded) and tensor.source is checkpoint
        if len(tensor.info.shape) > 1 and tensor.info.numel
    }
    return replace(view, tensors={**view.tensors, **packed})
