"""One quantized matrix in the form that every back end takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...core.scheme import AWQ_ORDER, Scheme

ROW_MULTIPLE = len(AWQ_ORDER)  # rows are split at multiples of this, so that no word is cut
_PER_ROW = ("scales", "zeros", "offsets", "row_scales")


@dataclass(frozen=True)
class Operands:
    """N rows of K columns in G groups. Everything but the codes is already float32."""

    scheme: Scheme
    rows: int
    columns: int
    codes: Tensor  # uint8 [N, bytes]; for AWQ [N/8, 4·K]
    values: Tensor  # [2^bits], what each code stands for
    group_size: int
    scales: Tensor  # [N, G]
    zeros: Tensor | None = None  # [N, G]
    offsets: Tensor | None = None  # [N, G]
    row_scales: Tensor | None = None  # [N, 1]
    group_index: Tensor | None = None  # int64 [K]

    def slice(self, start: int, stop: int) -> Operands:
        stop = min(stop, self.rows)
        per_word = ROW_MULTIPLE if self.scheme.packing == "awq" else 1
        codes = self.codes[start // per_word : stop // per_word]
        sliced = self._with(_PER_ROW, lambda tensor: tensor[start:stop])
        return replace(sliced, rows=stop - start, codes=codes)

    def to(self, device: torch.device) -> Operands:
        names = (*_PER_ROW, "codes", "values", "group_index")
        return self._with(names, lambda tensor: tensor.to(device))

    def column_groups(self) -> Tensor:
        """Return each column's group, int64 [K]."""
        if self.group_index is not None:
            return self.group_index
        return torch.arange(self.columns, device=self.codes.device) // self.group_size

    def _with(self, names: tuple[str, ...], change: Callable[[Tensor], Tensor]) -> Operands:
        present = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(self, **{name: change(value) for name, value in present.items()})  # type: ignore[arg-type]
