"""Which part of a model each tensor is, and which of its lists of modules are its layers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from .facts import Facts
from .inventory import ROUTER, Entry, Layer, router_sizes


class Part(Enum):
    EMBEDDING = "input embedding"
    ATTENTION = "attention"
    RECURRENT = "linear attention"
    FEED_FORWARD = "feed-forward"
    ROUTED = "routed experts"
    SHARED = "shared experts"
    ROUTER = "routers"
    NORM = "norms"
    HEAD = "output head"
    MTP = "multi-token prediction"
    VISION = "vision"
    AUDIO = "audio"
    VAE = "VAE"
    TEXT_ENCODER = "text encoders"
    OTHER = "other"


def _level(pattern: str) -> re.Pattern[str]:
    """Match whole levels of a dotted name."""
    return re.compile(rf"(?:^|\.)(?:{pattern})(?:\.|$)")


# What a file may hold beside its main network.
_TOWERS = {
    Part.VAE: _level(r"vae|first_stage_model"),
    Part.TEXT_ENCODER: _level(r"text_encoder\w*|cond_stage_model|conditioner"),
    Part.VISION: _level(
        r"vision_(?!expert|mlp)\w+|vision|visual|vit|image_encoder|multi_modal_\w+"
    ),
    Part.AUDIO: _level(r"audio_(?:tower|model|encoder)"),
}
_BLOCK_PARTS = (Part.ATTENTION, Part.ROUTED)
_MTP = _level(r"mtp\w*|nextn")
_MTP_LAYER = _level(r"eh_proj|nextn")
_SHARED = _level(r"shared?_(?:experts?|mlp|moe|ffn)|\w+_shexp")
_FUSED = _level(r"\w*experts|switch_mlp|ffn_(?!norm)\w+_exps")
_EMBEDDING = re.compile(
    r"(?:^|\.)(?:embed_tokens|wte|token_embd|tok_embeddings|(?:word|token)_embeddings?|embed_in"
    r"|embeddings?|embed|shared)$"
)
_HEAD = re.compile(r"(?:^|\.)(?:lm_head|embed_out|output_layer)(?:\.|$)|^(?:output|head)\.")
_FEED_FORWARD = re.compile(r"mlp|ffn|feed_?forward|moe|(?:^|\.)(?:ff(?:_\w+)?|fc\d)\.|Dense")
_RECURRENT = re.compile(
    r"linear_attn|mamba|ssm_|mixer\.(?![qkvo]_proj|up_|down_)|shortconv|time_mix"
)
_ATTENTION = re.compile(r"att(?:n|ention)|(?:^|\.)[qkvo]_proj", re.IGNORECASE)
_NORM = re.compile(r"norm|(?:^|\.)ln(?:_\w+|\d*)\.", re.IGNORECASE)


@dataclass(frozen=True)
class Anatomy:
    parts: Mapping[Part, Sequence[Entry]]
    """Every entry, under exactly one part."""
    layers: Mapping[Layer, Sequence[Entry]]
    """The main network's layers."""

    def of(self, part: Part) -> Sequence[Entry]:
        return self.parts.get(part, ())


def main_stack(entries: Sequence[Entry]) -> str | None:
    """Name the heaviest list of modules, looking in the towers only if there is nothing else."""
    sizes = Counter[str]()
    for entry in entries:
        if entry.layer:
            sizes[entry.layer.stack] += entry.nbytes
    return max(sizes, key=lambda s: (not _tower(s), not _MTP.search(s), sizes[s], s), default=None)


def dissect(entries: Sequence[Entry], stack: str | None, facts: Facts) -> Anatomy:
    """Sort the entries. A decoder's layers beyond the stated ones predict further tokens."""
    stated_layers = facts.layers if facts.is_decoder else None
    by_layer: defaultdict[Layer | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_layer[entry.layer].append(entry)
    parts: defaultdict[Part, list[Entry]] = defaultdict(list)
    layers: dict[Layer, Sequence[Entry]] = {}
    for layer, members in by_layer.items():
        if layer and _is_mtp(layer, members, stated_layers if layer.stack == stack else None):
            parts[Part.MTP] += members
            continue
        found = _parts_of(members, _tower(stack or ""))
        for entry, part in zip(members, found, strict=True):
            parts[part].append(entry)
        if layer and stack is not None and _is_main(layer, found, stack):
            layers[layer] = members
    return Anatomy(dict(parts), layers)


def _tower(*levels: str) -> Part | None:
    name = ".".join(levels)
    return next((part for part, pattern in _TOWERS.items() if pattern.search(name)), None)


def _is_mtp(layer: Layer, members: Sequence[Entry], stated_layers: int | None) -> bool:
    is_beyond = stated_layers is not None and layer.index >= stated_layers
    return is_beyond or any(_MTP_LAYER.search(e.name) or _MTP.search(e.name) for e in members)


def _is_main(layer: Layer, parts: Sequence[Part], stack: str) -> bool:
    """A diffusion transformer has several stacks side by side, and so has T5."""
    if layer.stack == stack:
        return any(part in parts for part in (*_BLOCK_PARTS, Part.RECURRENT, Part.FEED_FORWARD))
    return _parent(layer.stack) == _parent(stack) and any(part in parts for part in _BLOCK_PARTS)


def _parent(stack: str) -> str:
    return stack.replace("decoder", "encoder").rpartition(".")[0]


def _parts_of(members: Sequence[Entry], main_tower: Part | None) -> list[Part]:
    """Sort the tensors of one layer. Shared experts and routers exist only beside routed ones."""
    stacked = _stacked_weights(members)
    routed = [_is_routed(entry, stacked) for entry in members]
    is_moe = any(routed)
    return [
        Part.ROUTED if is_routed else _part_of(entry, main_tower, is_moe=is_moe)
        for entry, is_routed in zip(members, routed, strict=True)
    ]


def _stacked_weights(members: Sequence[Entry]) -> tuple[str, ...]:
    """Find fused experts by their form: a matrix, or its bias, for each row of a router."""
    sizes = router_sizes(members)
    ranks = {
        re.sub(r"weight\w*$" if entry.scheme else "weight$", "", entry.name): len(shape)
        for entry in members
        if len(shape := entry.shape or entry.info.shape) > 1
        and shape[0] in sizes
        and _FEED_FORWARD.search(entry.name)
        and not ROUTER.search(entry.name)
        and "conv" not in entry.name
    }
    return tuple(ranks) if max(ranks.values(), default=0) > 2 else ()


def _is_routed(entry: Entry, stacked: tuple[str, ...]) -> bool:
    if _SHARED.search(entry.name) or _MTP.search(entry.name):
        return False
    if entry.experts or entry.name.startswith(stacked):
        return True
    is_router = ROUTER.search(entry.name) and len(entry.info.shape) < 3
    return bool(_FUSED.search(entry.name)) and not is_router


def _part_of(entry: Entry, main_tower: Part | None, *, is_moe: bool) -> Part:
    name = entry.inner_name
    if _MTP.search(name):
        return Part.MTP
    if is_moe and _SHARED.search(name) and "gate_inp" not in name:
        return Part.SHARED
    if is_moe and ROUTER.search(name):
        return Part.ROUTER
    tower = _tower(entry.layer.stack if entry.layer else "", name)
    if tower and tower is not main_tower:
        return tower
    if _NORM.search(name):
        return Part.NORM
    if entry.layer is None:
        if _EMBEDDING.search(entry.module):
            return Part.EMBEDDING
        return Part.HEAD if _HEAD.search(name) else Part.OTHER
    if _RECURRENT.search(name):
        return Part.RECURRENT
    if _ATTENTION.search(name):
        return Part.ATTENTION
    return Part.FEED_FORWARD if _FEED_FORWARD.search(name) else Part.OTHER
