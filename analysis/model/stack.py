"""A language model as llama.cpp places it: an input embedding, and then a row of blocks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .anatomy import Anatomy, Part
from .attention import UNSTATED_PERIODS
from .facts import Facts
from .inventory import Entry, total_bytes
from .kv_cache import KvCache, KvLayer

_INPUT = re.compile(r"(per_layer_token_embd|position_embd|token_types)\.")
_RECURRENT = re.compile(r"ssm_|shortconv|time_mix")
STATE_BYTES = 4  # a recurrent state is float32, whatever the cache's type


@dataclass(frozen=True)
class Block:
    """A layer, or the output. It goes to one device whole, but its experts may stay in RAM."""

    nbytes: int
    expert_bytes: int = 0
    """A part of `nbytes`."""
    largest_bytes: int = 0
    """Of one matrix, or of one projection of all its experts."""
    width: int = 0
    """The most values that one of its matrices makes for a token."""
    caches: tuple[KvLayer, ...] = ()
    state_bytes: int = 0


@dataclass(frozen=True)
class Stack:
    input_bytes: int
    blocks: tuple[Block, ...]
    """The last is the output. A head that is tied to the embedding is there as a copy of it."""
    hidden_size: int
    head_sizes: tuple[int, int]
    """Of keys and of values."""


def stack_of(anatomy: Anatomy, facts: Facts, cache: KvCache) -> Stack | None:
    """Return None unless the model is one row of layers, all of them present."""
    layers = {layer.index: entries for layer, entries in anatomy.layers.items()}
    count = len(anatomy.layers)
    if not count or layers.keys() != set(range(facts.layers or count)) or len(layers) != count:
        return None
    caches = cache.layers
    if not facts.is_gguf and facts.family not in UNSTATED_PERIODS:  # its GGUF might have no window
        caches = tuple(replace(layer, window=None) for layer in caches)
    routed = {entry.name for entry in anatomy.of(Part.ROUTED)}
    blocks = [
        _block(layers[index], routed, facts, tuple(x for x in caches if x.index == index))
        for index in range(count)
    ]
    if facts.is_gguf:
        for index in range(count, count + min(facts.count("nextn_predict_layers") or 0, count)):
            extra = (e for e in anatomy.of(Part.MTP) if e.layer and e.layer.index == index)
            blocks.append(Block(total_bytes(extra)))
    everything = [entry for entries in anatomy.parts.values() for entry in entries]
    embedding, head = anatomy.of(Part.EMBEDDING), anatomy.of(Part.HEAD)
    inputs = total_bytes([*embedding, *(e for e in everything if _INPUT.match(e.name))])
    counted = [
        entry
        for part, entries in anatomy.parts.items()
        if facts.is_gguf or part not in (Part.MTP, Part.VISION, Part.AUDIO)
        for entry in entries
    ]
    rest = total_bytes(counted) - inputs - sum(block.nbytes for block in blocks)
    copy = 0 if head else total_bytes(embedding)
    output = Block(max(rest, 0) + copy, width=_rows(head or embedding))
    hidden = facts.count("hidden_size") or 0
    key = facts.count("head_dim") or hidden // (facts.count("heads") or 1)
    return Stack(inputs, (*blocks, output), hidden, (key, facts.count("value_dim") or key))


def _block(
    entries: Sequence[Entry], routed: set[str], facts: Facts, caches: tuple[KvLayer, ...]
) -> Block:
    experts = [entry for entry in entries if entry.name in routed]
    used = facts.count("experts_per_token") or 1
    is_recurrent = any(_RECURRENT.match(entry.inner_name) for entry in entries)
    return Block(
        nbytes=total_bytes(entries),
        expert_bytes=total_bytes(experts),
        largest_bytes=max(entry.nbytes for entry in entries),
        width=max(_rows(e for e in entries if e.name not in routed), used * _rows(experts)),
        caches=caches,
        state_bytes=STATE_BYTES * _state_values(facts) if is_recurrent else 0,
    )


def _rows(entries: Iterable[Entry]) -> int:
    shapes = (entry.shape or entry.info.shape for entry in entries if not entry.is_scale)
    return max((shape[-2] for shape in shapes if len(shape) > 1), default=0)


def _state_values(facts: Facts) -> int:
    """Count what a recurrent layer of a GGUF keeps: its last few inputs, and its state."""

    def count(key: str) -> int:
        return facts.count(key) or 0

    hidden, past = count("hidden_size"), max(count("ssm.conv_kernel") - 1, 0)
    if head := count("wkv.head_size"):  # RWKV
        return hidden * ((count("token_shift_count") or 2) + head)
    if length := count("shortconv.l_cache"):  # LFM2
        return hidden * (length - 1)
    if head := count("kda.head_dim"):  # Kimi Linear
        return count("heads") * head * (3 * past + head)
    inner, state = count("ssm.inner_size"), count("ssm.state_size")  # Mamba, gated delta nets
    return past * (inner + 2 * count("ssm.group_count") * state) + inner * state
