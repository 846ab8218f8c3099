"""One update at its place in a weight, worked out from the parts that a LoRA stores."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ...formats.lora.adapter import LOHA, LOKR, LORA, REPLACEMENT, Update
from ...formats.lora.layers import Place
from ...kernels.nn.lora import Dense, Hadamard, Kronecker, LowRank, Product, merged

Parts = Mapping[str, Tensor]
"""By role."""


@dataclass(frozen=True)
class Change:
    update: Update
    place: Place
    scale: float

    def source_rows(self, device: torch.device | None = None) -> Tensor:
        """Return which of the update's rows go to the place, in order."""
        rows = torch.arange(self.place.size, device=device) + self.place.shift
        return rows % (self.update.shape or (1,))[0]

    def matrix(self, weight: Tensor) -> Tensor:
        """View a contiguous weight as [outputs, all the rest]."""
        if self.place.is_transposed:
            return weight.T
        return weight.view(len(weight) if weight.dim() else 1, -1)

    def applier(
        self, parts: Parts, strength: float, merge: Callable[..., Tensor] = merged
    ) -> Callable[[Tensor, slice], None]:
        """Return what changes a span of the place's rows [size, K], in the dtype of the parts.

        Lengths for the columns need all the rows in one span.
        """
        product, lengths = _product(self.update.kind, parts), parts.get("magnitude")
        source = self.source_rows(next(iter(parts.values())).device)

        def apply(rows: Tensor, span: slice) -> None:
            block, index = rows[span], source[span]
            values, own = product.rows(index), lengths
            if own is not None and self.update.has_column_magnitudes:
                own = own.reshape(1, -1, 1)
            elif own is not None:
                own = own.reshape(-1, 1)[index]
            if self.update.kind != REPLACEMENT:
                values = merge(block, values, self.scale, strength, own)
            block.copy_(values)

        return apply


def _product(kind: str, parts: Parts) -> Product:
    if kind == LORA:
        return _low_rank(parts["up"], parts["down"], parts.get("mid"))
    if kind == LOHA:
        return Hadamard(_factor(parts, "1"), _factor(parts, "2"))
    if kind == LOKR:
        outer, inner = (
            parts[f"w{n}"].flatten(1) if f"w{n}" in parts else torch.mm(*_factor(parts, n))
            for n in "12"
        )
        return Kronecker(outer, inner)
    values = torch.atleast_1d(parts["values"])
    return Dense(values.reshape(len(values), -1))


def _factor(parts: Parts, number: str) -> LowRank:
    up, core = parts[f"w{number}_a"], parts.get(f"t{number}")
    return _low_rank(up if core is None else up.T, parts[f"w{number}_b"], core)


def _low_rank(up: Tensor, down: Tensor, core: Tensor | None) -> LowRank:
    if core is not None:
        down = torch.einsum("ab...,bi->ai...", core, down.flatten(1))  # [rank, in, *kernel]
    return LowRank(up.flatten(1), down.flatten(1))
