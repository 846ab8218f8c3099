"""Cut a whole model's tensors into what each rank's file holds."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...core.layout import Layout
from ...loaders.megatron.families import EMBEDDING, HEAD, QKV
from ...loaders.megatron.fitting import VOCABULARY, Widths
from ...loaders.megatron.placement import Placement, Rank, folder_name, ranks, tp_of
from ...loaders.megatron.rules import Slot
from ...loaders.megatron.weights import STORED_HEAD, TIED_HEAD, Parts, Weights, head_widths
from ...loaders.tensors.lazy import LazyTensor
from ...loaders.tensors.views import chunk, join

_FOLLOWERS = {"input_layernorm": QKV, "pre_mlp_layernorm": "mlp.linear_fc1"}
_DECODER_NORM = re.compile(
    rf"(?P<layer>(text_decoder\.)?decoder\.layers\.\d+\.)(?P<norm>{'|'.join(_FOLLOWERS)})\.\w+"
)

Chunk = dict[str, LazyTensor]


def widths(weights: Weights) -> Widths:
    """Return every number that a tower's TP size must divide."""
    found = head_widths(weights.model, (tower.key for tower in weights.towers))
    for slot, parts in weights.slots.items():
        if slot.axis is not None:
            sides = f"{('rows', 'columns')[slot.axis]} in {slot.rule.parts[0].format('N')}"
            what = VOCABULARY if slot.rule in (EMBEDDING, HEAD) else sides
            for part in parts:
                found[slot.tower.key].setdefault(part.info.shape[slot.axis], what)
    return found


def cut(weights: Weights, layout: Layout) -> Iterator[tuple[str, list[Chunk]]]:
    """Yield each rank's folder name, and its tensors for each virtual stage."""
    placement = Placement(weights.model, layout)
    slots = {slot: weights.slots[slot] for slot in weights.in_order()}
    is_tied = weights.naming.head in (TIED_HEAD, STORED_HEAD)
    if is_tied and placement.layout.stage_count > 1 and weights.embedding in slots:
        slots[weights.head] = slots[weights.embedding]  # the last stage cannot reach the first's
    stages = [
        {local: parts for slot, parts in slots.items() if (local := placement.in_stage(slot, n))}
        for n in range(placement.layout.stage_count)
    ]
    for rank in ranks(layout):
        chunks = [_chunk(stages[stage], placement, rank) for stage in placement.stages(rank)]
        yield folder_name(layout, rank), chunks


def with_engine_names(chunk: Chunk) -> Chunk:
    """Transformer Engine keeps a decoder's norm inside the next module, unless that is a router."""

    def renamed(name: str) -> str:
        found = _DECODER_NORM.fullmatch(name)
        module = found and found["layer"] + _FOLLOWERS[found["norm"]]
        is_inside = found and f"{module}.weight" in chunk
        return f"{module}.layer_norm_{name.rpartition('.')[2]}" if is_inside else name

    return {renamed(name): tensor for name, tensor in chunk.items()}


def _chunk(stage: dict[Slot, Parts], placement: Placement, rank: Rank) -> Chunk:
    tensors = {}
    for slot, parts in stage.items():
        if slot.expert is not None:
            owner, number = divmod(slot.expert, placement.local_experts)
            if owner != rank.ep:
                continue
            slot = slot._replace(expert=number)
        tensors[slot.megatron_name] = _slice(slot, parts, placement, rank)
    return tensors


def _slice(slot: Slot, parts: Parts, placement: Placement, rank: Rank) -> LazyTensor:
    """Fused parts take turns, head by head or rank by rank, and a rank gets a run of turns."""
    if slot.axis is None:
        return parts[0]
    size = tp_of(placement.layout, slot.tower.key)
    turns = placement.model.sizes[slot.tower.key].kv_heads if slot.rule.by_head else size
    first = rank.tp % size * (turns // size)
    ours = range(first, first + turns // size)
    return join([chunk(part, slot.axis, turn, turns) for turn in ours for part in parts], slot.axis)
