"""A quantized weight as float32, decoded a band of rows at a time. NaN and infinity stay in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from ...formats.dialects.layer import ceil_div
from ...loaders.containers.gguf.file import BlockTensor
from ...loaders.reading.source import Slice
from ...loaders.tensors.lazy import LazyTensor
from ...loaders.tensors.stored import StoredTensor
from ...loaders.tensors.views import window
from ..dequantize import DecodedTensor

BAND_VALUES = 1 << 23
PACKED_BY_ROW = ("stream", "high_first", "words")
SHARED_BY_ROWS = ("table", "group_index", "column_scales")
BY_ROW, BY_GROUP = ("codes", "row_scales"), ("scales", "zeros", "offsets")


class Decoded(DecodedTensor):
    def pieces(self) -> Iterator[memoryview]:
        for band in self._bands():
            yield from DecodedTensor.pieces(band)

    def entry(self, index: int) -> LazyTensor | None:
        if (steps := self._rows_per_step()) is None:
            return super().entry(index)
        info = replace(self.info, shape=self.info.shape[1:])
        return replace(self._rows(index, 1, steps), info=info)

    def read(self) -> Tensor:
        return super().read().view(self.info.shape)

    def _checked(self, values: Tensor) -> Tensor:
        return values

    def _bands(self) -> Iterator[Decoded]:
        name, count = self.weight.parts["codes"], self.info.numel
        codes = self.source.tensors[name]
        if count <= BAND_VALUES:
            yield self
        elif isinstance(codes, BlockTensor):
            block = codes.info.dtype
            for start in range(0, count, BAND_VALUES):
                blocks = min(BAND_VALUES, count - start) // block.block_values
                info = replace(codes.info, shape=(blocks, block.block_values))
                place = Slice(codes.blob, start // block.block_values * block.itemsize, info.nbytes)
                yield self._of(info.shape, {name: replace(codes, info=info, blob=place)})
        elif steps := self._rows_per_step():
            rows, multiple = self.weight.shape[0], max(steps.values())
            size = max(1, BAND_VALUES * rows // count // multiple) * multiple
            for start in range(0, rows, size):
                yield self._rows(start, min(size, rows - start), steps)
        else:
            yield self

    def _rows_per_step(self) -> dict[str, int] | None:
        """Say how many of the weight's rows each part's row serves, if all lie in that order."""
        scheme, (rows, *rest) = self.weight.scheme, self.weight.shape
        if (
            scheme.packing not in PACKED_BY_ROW
            or scheme.scale_layout != "rows"
            or scheme.zero_layout not in ("plain", "rows")
            or (scheme.transposed and len(rest) == 1)
        ):
            return None
        group = scheme.group[0] if len(rest) == 1 and scheme.group[0] else 1
        steps = {}
        for role, name in self.weight.parts.items():
            part = self.source.tensors[name]
            if role in SHARED_BY_ROWS or (part.info.numel == 1 and role != "codes"):
                continue
            steps[name] = 1 if role in BY_ROW else group
            is_in_order = part.info.shape[:1] == (ceil_div(rows, steps[name]),)
            if not (role in BY_ROW + BY_GROUP and is_in_order and isinstance(part, StoredTensor)):
                return None
        return steps

    def _rows(self, start: int, size: int, steps: dict[str, int]) -> Decoded:
        parts = {name: self.source.tensors[name] for name in self.weight.parts.values()}
        for name, step in steps.items():
            parts[name] = window(parts[name], 0, start // step, ceil_div(size, step))
        return self._of((size, *self.weight.shape[1:]), parts)

    def _of(self, shape: tuple[int, ...], parts: dict[str, LazyTensor]) -> Decoded:
        return replace(
            self,
            source=replace(self.source, tensors=parts),
            weight=replace(self.weight, shape=shape),
            info=replace(self.info, shape=shape),
        )
