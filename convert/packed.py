"""A quantized checkpoint as a lazy view whose weights can also be read without decoding them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from ..core.ggml import GGUF_TYPES
from ..kernels.dequantize.packed import PackedWeight
from ..loaders.checkpoint import Checkpoint
from .dequantize import DecodedTensor, dequantize

BAND_ROWS = 64  # matrix products are quickest on whole tiles


@dataclass(frozen=True)
class Packable(DecodedTensor):
    def read_packed(self, band_values: int | None = None) -> list[PackedWeight]:
        """Return the weight whole, or a GGUF's as bands of rows with about so many values each."""
        bands = self._bands(band_values)
        if not all(matrix.has_finite_scales() for band in bands for matrix in band.matrices):
            raise self._damaged()
        return bands

    def _bands(self, band_values: int | None) -> list[PackedWeight]:
        scheme, shape, parts = self.weight.scheme, self.weight.shape, self._parts()
        width = math.prod(shape[1:])
        if not (band_values and scheme.block_type) or width % GGUF_TYPES[scheme.block_type].values:
            return [PackedWeight(scheme, shape, parts)]
        rows = max(1, band_values // width // BAND_ROWS) * BAND_ROWS
        return [
            PackedWeight(scheme, (len(band), *shape[1:]), {"codes": band.flatten()})
            for band in parts["codes"].view(shape[0], -1).split(rows)
        ]


def packable(checkpoint: Checkpoint, **options: Any) -> Checkpoint:
    """Return what `dequantize` does, with each quantized matrix or kernel as a `Packable`.

    It stays one when it is renamed. A view that changes its values is plain, and so is a weight
    that was dequantized before.
    """
    view = dequantize(checkpoint, **options)[0]
    packed = {
        name: Packable(**vars(tensor))
        for name, tensor in view.tensors.items()
        if isinstance(tensor, DecodedTensor) and tensor.source is checkpoint
        if len(tensor.info.shape) > 1 and tensor.info.numel
    }
    return replace(view, tensors={**view.tensors, **packed})
