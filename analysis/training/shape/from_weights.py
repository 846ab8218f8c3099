"""A model's shape from its tensors' headers, whatever its family and its quantization."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from ....core.errors import CheckpointError
from ....core.text import counted, quoted
from ....loaders.checkpoint import Checkpoint
from ...model.anatomy import Anatomy, Part, dissect, main_stack
from ...model.attention import describe_cache
from ...model.facts import Facts, facts_of
from ...model.inventory import Entry, total_params
from ...model.moe import MoeLayer, measure_experts
from ...model.parameters import count_parameters
from .sizes import LayerShape, Matrices, ModelShape, count_params, head_sizes, not_a_language_model

_TOWERS = (Part.VISION, Part.AUDIO, Part.VAE, Part.TEXT_ENCODER)


def shape_from_weights(checkpoint: Checkpoint) -> ModelShape:
    path = checkpoint.path
    entries, _ = count_parameters(checkpoint)
    if unknown := next((entry for entry in entries if entry.params is None), None):
        problem = f"the size of {quoted(unknown.name)} is hidden by its packing."
        raise CheckpointError(path, problem, "Give the model's config.json instead.")
    stack = main_stack(entries)
    facts = facts_of(checkpoint)
    anatomy = dissect(entries, stack, facts)
    tables = [_shape(e) for e in anatomy.of(Part.EMBEDDING) if e.params and len(_shape(e)) == 2]
    if not facts.has_one_stack or len({layer.stack for layer in anatomy.layers}) != 1:
        raise not_a_language_model(path, "this is not one stack of transformer layers")
    if not tables:
        raise not_a_language_model(path, "there is no token embedding here")
    if facts.layers and facts.layers != len(anatomy.layers):
        raise CheckpointError(
            path,
            f"the config states {counted(facts.layers, 'layer')}, but there are weights for "
            f"{len(anatomy.layers):,}.",
            "Give the whole model, or its config.json alone.",
        )
    vocabulary, hidden = max(tables)
    cache = describe_cache(anatomy, facts)
    windows = {layer.index: layer.window for layer in cache.layers} if cache else {}
    moe = {layer.index: layer for layer in measure_experts(anatomy, facts).layers}
    parts = {entry.name: part for part, members in anatomy.parts.items() for entry in members}
    layers = []
    for layer, members in sorted(anatomy.layers.items(), key=lambda item: item[0].index):
        # A layer without a cache is recurrent, or borrows another layer's keys.
        is_recurrent = any(parts[entry.name] is Part.RECURRENT for entry in members)
        reach = windows.get(layer.index, 0 if is_recurrent else None)
        layers.append(_layer(members, parts, moe.get(layer.index), reach))
    has_head = any(entry.params for entry in anatomy.of(Part.HEAD))
    return ModelShape(
        hidden,
        vocabulary,
        *head_sizes(facts, hidden),
        layers=tuple(layers),
        is_tied=not has_head or facts.flag("tie_word_embeddings") is True,
        facts=facts,
        tower_params=_outside_params(anatomy, vocabulary * hidden),
        notes=tuple(_notes(anatomy, facts, is_quantized=any(entry.scheme for entry in entries))),
    )


def _layer(
    members: Sequence[Entry], parts: Mapping[str, Part], moe: MoeLayer | None, reach: int | None
) -> LayerShape:
    def of(*wanted: Part) -> list[Entry]:
        return [entry for entry in members if parts[entry.name] in wanted and entry.params]

    attention = _matrices(of(Part.ATTENTION, Part.RECURRENT))
    feed_forward = _matrices(of(Part.FEED_FORWARD, Part.SHARED, Part.OTHER))
    routed, experts = of(Part.ROUTED), (moe.experts or 0) if moe else 0
    if numbered := [entry for entry in routed if entry.experts]:
        first = numbered[0].experts[0]
        expert = _matrices(entry for entry in numbered if first in entry.experts)
    elif stacked := [shape for entry in routed if len(shape := _shape(entry)) > 2]:
        expert = tuple((shape[1], math.prod(shape[2:])) for shape in stacked)
    else:  # all experts' rows in one matrix
        expert = tuple((rows // (experts or 1), columns) for rows, columns in _matrices(routed))
    in_matrices = count_params(attention + feed_forward) + experts * count_params(expert)
    return LayerShape(
        attention=attention,
        feed_forward=feed_forward,
        expert=expert,
        experts=experts,
        experts_per_token=(moe.experts_per_token or 0) if moe else 0,
        copied_params=max(0, (total_params(members) or 0) - in_matrices),
        reach=reach,
    )


def _shape(entry: Entry) -> tuple[int, ...]:
    """Where packing hides a matrix's shape, its rows and its count of values are still known."""
    if entry.shape is not None:
        return entry.shape
    outer = entry.info.shape[:2] if len(entry.info.shape) > 2 else entry.info.shape[:1]
    return *outer, (entry.params or 0) // max(1, math.prod(outer))


def _matrices(entries: Iterable[Entry]) -> Matrices:
    return tuple(sorted((s[0], s[1]) for entry in entries if len(s := _shape(entry)) == 2))


def _outside_params(anatomy: Anatomy, table_params: int) -> int:
    """Count what is neither a layer, the embedding, the final norm nor the head."""
    in_layers = {entry.name for members in anatomy.layers.values() for entry in members}
    outside = (
        entry
        for part, members in anatomy.parts.items()
        if part not in (Part.MTP, Part.HEAD, Part.NORM)
        for entry in members
        if entry.name not in in_layers
    )
    return (total_params(outside) or 0) - table_params


def _notes(anatomy: Anatomy, facts: Facts, *, is_quantized: bool) -> Iterable[str]:
    if not facts.count("heads"):
        yield "No config gives the attention heads, so tensor parallelism is not tried."
    if is_quantized:
        yield "The weights are quantized. They count at their size in training."
    if anatomy.of(Part.MTP):
        yield "The layers for multi-token prediction are left out."
    if towers := [part.value for part in _TOWERS if anatomy.of(part)]:
        yield (
            f"The {' and '.join(towers)} weights count as frozen, in the first stage. "
            "Their time and activations depend on the data, and are left out."
        )
