"""One quantized matrix in the form that every back end takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...core.ggml import GGUF_TYPES
from ...core.scheme import AWQ_ORDER, Scheme
from .blocks import block_factors, scales_and_offsets, tables
from .numbers import code_values, look_up

ROW_MULTIPLE = len(AWQ_ORDER)  # rows are split at multiples of this, so that no word is cut
_PER_ROW = ("zeros", "offsets", "row_scales")


@dataclass(frozen=True)
class Operands:
    """N rows of K columns in G groups, at about their stored size. The tensors are contiguous."""

    scheme: Scheme
    rows: int
    columns: int
    codes: Tensor  # uint8 [N, bytes]; for AWQ [N/8, 4·K]
    group_size: int
    table: Tensor | None = None  # float32 [2^bits], if the file says what codes stand for
    scales: Tensor | None = None  # [N / scale_rows, G]; none for GGUF, whose blocks hold theirs
    scale_table: Tensor | None = None  # float32 [256], if the scales are uint8 codes
    nested_scales: Tensor | None = None  # float32 [N / nested_group, 1], the scales' own scales
    zeros: Tensor | None = None  # [N, G]
    offsets: Tensor | None = None  # [N, G]
    row_scales: Tensor | None = None  # float32 [N, 1]
    column_scales: Tensor | None = None  # float32 [K]
    group_index: Tensor | None = None  # int32 [K]
    scale_rows: int = 1
    first_row: int = 0
    """Where a slice starts. Scales that several rows share are not sliced."""

    @property
    def values(self) -> Tensor:
        """What each code stands for, in float32."""
        if self.table is not None:
            return self.table
        if (scheme := self.scheme).block_type:
            return tables(scheme.block_type, self.codes.device).values.flatten()
        return code_values(scheme.number, scheme.bits, scheme.bias, self.codes.device)

    @property
    def rows_per_word(self) -> int:
        return ROW_MULTIPLE if self.scheme.packing == "awq" else 1

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device) -> Operands:
        moved: dict[str, Any] = {name: each.to(device) for name, each in self.tensors().items()}
        return replace(self, **moved)

    def slice(self, start: int, stop: int) -> Operands:
        stop = min(stop, self.rows)
        if stop - start == self.rows:
            return self
        names = (*_PER_ROW, "scales") if self.scale_rows == 1 else _PER_ROW
        sliced = self._indexed(names, slice(start, stop))
        codes = self.codes[start // self.rows_per_word : stop // self.rows_per_word]
        first_row = self.first_row + start
        return replace(self, rows=stop - start, codes=codes, first_row=first_row, **sliced)

    def pieces(self, out: Tensor, values: int) -> Iterator[tuple[Operands, Tensor]]:
        """Cut the matrix and out [N, K] into slices of about so many values."""
        step = max(1, values // self.columns // ROW_MULTIPLE) * ROW_MULTIPLE
        for start in range(0, self.rows, step):
            yield self.slice(start, start + step), out[start : start + step]

    def take(self, rows: Tensor) -> Operands:
        """Return the rows that int64 [n] names. Those that share a word come together."""
        taken, whole_rows = self._indexed(_PER_ROW, rows), rows + self.first_row
        if self.scales is not None:
            shared = whole_rows // self.scale_rows
            taken["scales"] = self.scales[rows if self.scale_rows == 1 else shared]
        if self.nested_scales is not None:
            taken["nested_scales"] = self.nested_scales[whole_rows // self.scheme.nested_group]
            taken["scheme"] = replace(self.scheme, nested_group=1)
        codes = self.codes[rows[:: self.rows_per_word] // self.rows_per_word]
        return replace(self, rows=len(rows), codes=codes, scale_rows=1, first_row=0, **taken)

    def group_numbers(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Work out the scales, zeros and offsets as float32 [N, G]."""
        if self.scales is None:
            block = GGUF_TYPES[self.scheme.block_type]
            scales, offsets = scales_and_offsets(self.codes.view(-1, block.nbytes), block)
            offsets = None if offsets is None else offsets.reshape(self.rows, -1)
            return scales.reshape(self.rows, -1), None, offsets
        scales = self.scales if self.scale_rows == 1 else self._by_row(self.scales, self.scale_rows)
        scales = scales.float() if self.scale_table is None else look_up(self.scale_table, scales)
        if self.nested_scales is not None:
            scales *= self._by_row(self.nested_scales, self.scheme.nested_group)
            scales += self.scheme.nested_offset
        zeros, offsets = (x if x is None else x.float() for x in (self.zeros, self.offsets))
        return scales, zeros, offsets

    def has_finite_scales(self) -> bool:
        """Look for NaN and infinity, which would spoil whole groups, without decoding any code."""
        block = GGUF_TYPES.get(self.scheme.block_type)
        numbers = (
            block_factors(self.codes.view(-1, block.nbytes), block)
            if block
            else self.group_numbers()
        )
        return all(x is None or torch.stack(x.float().aminmax()).isfinite().all() for x in numbers)

    def column_groups(self) -> Tensor:
        """Return each column's group, [K]."""
        if self.group_index is not None:
            return self.group_index
        return torch.arange(self.columns, device=self.codes.device) // self.group_size

    def _by_row(self, shared: Tensor, count: int) -> Tensor:
        """Give each row its own copy of numbers that `count` rows share."""
        first, skipped = divmod(self.first_row, count)
        needed = shared[first : first + -(-(skipped + self.rows) // count), None]
        repeated = needed.expand(-1, min(count, skipped + self.rows), -1).flatten(0, 1)
        return repeated[skipped : skipped + self.rows].contiguous()

    def _indexed(self, names: tuple[str, ...], rows: Any) -> dict[str, Any]:
        return {name: each[rows] for name, each in self.tensors().items() if name in names}
