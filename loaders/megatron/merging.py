"""Put the ranks' slices together again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import CheckpointError, Option
from ...core.text import quoted
from ..tensors.lazy import LazyTensor
from ..tensors.views import join, one_of, window
from .placement import Placement, Rank, folder_name, ranks, tp_of
from .rank_files import Ranks
from .rules import Slot
from .weights import Parts, shares

Held = Sequence[tuple[Rank, LazyTensor]]
FIRST_COPY = Option("first_copy", "Or take the first with {}.")


class Merger:
    """`compare` makes reading a tensor fail if the ranks' copies of it differ."""

    def __init__(self, iteration: Path, placement: Placement, *, compare: bool) -> None:
        self.iteration, self.placement, self.compare = iteration, placement, compare
        self.layout, self.model = placement.layout, placement.model

    def merge(self, files: Ranks) -> dict[Slot, Parts]:
        held: dict[Slot, list[tuple[Rank, LazyTensor]]] = defaultdict(list)
        for rank in ranks(self.layout):
            chunks = files[folder_name(self.layout, rank)]
            for stage, chunk in zip(self.placement.stages(rank), chunks, strict=True):
                for slot, tensor in chunk.items():
                    held[self._in_model(slot, rank, stage)].append((rank, tensor))
        return {slot: self._parts(slot, self._slices(slot, held[slot])) for slot in held}

    def _in_model(self, slot: Slot, rank: Rank, stage: int) -> Slot:
        """Number a layer and an expert as the whole model does."""
        layers, experts = self.placement.layers(slot.tower.key, stage), self.placement.local_experts
        for number, count in ((slot.layer, len(layers)), (slot.expert, experts)):
            if number is not None and number >= count:
                raise CheckpointError(
                    self.iteration,
                    f"{folder_name(self.layout, rank)} holds {quoted(slot.megatron_name)}, but "
                    f"should have only {count} of those.",
                    "Check the layout and the config.",
                )
        return slot._replace(
            layer=None if slot.layer is None else layers[slot.layer],
            expert=None if slot.expert is None else rank.ep * experts + slot.expert,
        )

    def _slices(self, slot: Slot, held: Held) -> list[LazyTensor]:
        first, present = held[0], {rank.tp for rank, _ in held}
        for tp in range(self.layout.tp_ranks):
            if tp not in present:
                folder = folder_name(self.layout, first[0]._replace(tp=tp))
                raise CheckpointError(
                    self.iteration,
                    f"{folder} lacks its part of {quoted(slot.megatron_name)}.",
                    "Copy it again.",
                )
        for rank, tensor in held:
            if tensor.info != first[1].info:
                pair = first[0], rank
                raise self._differ(slot, pair, "in shape or dtype.", "Check the layout.")
        count = 1 if slot.axis is None else tp_of(self.layout, slot.tower.key)
        return [self._one(slot, [h for h in held if h[0].tp % count == n]) for n in range(count)]

    def _one(self, slot: Slot, copies: Held) -> LazyTensor:
        first, tensor = copies[0]
        if len(copies) == 1 or not self.compare:
            return tensor
        how = "though both should hold the same.", "Check that the files are of one iteration."
        return one_of(
            [copy for _, copy in copies],
            lambda index: self._differ(slot, (first, copies[index][0]), *how, FIRST_COPY),
        )

    def _parts(self, slot: Slot, slices: list[LazyTensor]) -> Parts:
        """Undo the turns that a fused tensor's parts take."""
        if not slot.rule.is_fused:
            return [join(slices, slot.axis or 0)]
        sizes = self.model.sizes[slot.tower.key]
        ratio = shares(slot.rule, sizes)
        turns = sizes.kv_heads // len(slices) if slot.rule.by_head else 1
        unit, left = divmod(slices[0].info.shape[0], turns * sum(ratio))
        if left:
            raise CheckpointError(
                self.iteration,
                f"a rank's {slices[0].info.shape[0]} rows of {quoted(slot.megatron_name)} do not "
                f"make {turns * sum(ratio)} equal parts.",
                "Check the heads in the config.",
            )
        return [
            join(
                [
                    window(tensor, 0, (turn * sum(ratio) + sum(ratio[:part])) * unit, share * unit)
                    for tensor in slices
                    for turn in range(turns)
                ],
                axis=0,
            )
            for part, share in enumerate(ratio)
        ]

    def _differ(
        self, slot: Slot, pair: Sequence[Rank], how: str, advice: str, option: Option | None = None
    ) -> CheckpointError:
        folders = " and ".join(folder_name(self.layout, rank) for rank in pair)
        problem = f"{quoted(slot.megatron_name)} differs between {folders}, {how}"
        return CheckpointError(self.iteration, problem, advice, option)
