"""Which rank holds what."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from ...core.layout import Layout
from ..config import TowerKey
from .model import Model
from .rules import Slot


class Rank(NamedTuple):
    tp: int
    pp: int
    ep: int


@dataclass(frozen=True)
class Placement:
    """A layout that fits its model. Virtual stage v of pipeline rank p is stage v × pp + p."""

    model: Model
    layout: Layout

    @property
    def local_experts(self) -> int:
        return self.model.sizes["llm"].experts // self.layout.ep_size

    def stages(self, rank: Rank) -> range:
        return range(rank.pp, self.layout.stage_count, self.layout.pp_size)

    def layers(self, tower: TowerKey, stage: int) -> range:
        """Return a tower's layers in a stage. A list that is too short starts over, as a copy."""
        spans = self._spans[tower]
        return spans[stage % len(spans)]

    def in_stage(self, slot: Slot, stage: int) -> Slot | None:
        """Return a slot with its layer numbered as in a stage, or None if it is not there."""
        tower, layers = slot.tower.key, self.layers(slot.tower.key, stage)
        if slot.layer is not None:
            return slot._replace(layer=slot.layer - layers.start) if slot.layer in layers else None
        end = 0 if slot.rule.place == "first" else self.model.sizes[tower].layers - 1
        return slot if end in layers else None

    @cached_property
    def _spans(self) -> dict[TowerKey, list[range]]:
        spans = {}
        for tower, sizes in self.model.sizes.items():
            counts = self.layout.layer_counts(tower)
            counts = counts or [sizes.layers] + [0] * (self.layout.stage_count - 1)
            spans[tower] = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
        return spans


def ranks(layout: Layout) -> Iterator[Rank]:
    """Yield the ranks, with those that read the same tensors one after another."""
    sizes = layout.pp_size, layout.ep_size, layout.tp_ranks
    return (Rank(tp, pp, ep) for pp, ep, tp in product(*map(range, sizes)))


def folder_name(layout: Layout, rank: Rank) -> str:
    pp = f"_{rank.pp:03}" if layout.pp_size > 1 else ""
    ep = f"_{rank.ep:03}" if layout.ep_size > 1 else ""
    return f"mp_rank_{rank.tp:02}{pp}{ep}"


def tp_key(tower: TowerKey) -> str:
    return "tp_size" if tower == "llm" else f"{tower}_tp_size"


def tp_of(layout: Layout, tower: TowerKey) -> int:
    return getattr(layout, tp_key(tower)) or layout.tp_size
