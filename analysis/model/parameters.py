"""True parameter counts: packed weights unpacked, scales left out, tied weights once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ...core.errors import WeightsmithError
from ...core.text import examples, printable
from ...formats.dialects.detection import Quantization, detect
from ...formats.dialects.implied_shapes import with_implied_shapes
from ...formats.dialects.undecoded import Part, undecoded_parts
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.stored import StoredTensor
from .inventory import Entry, take_inventory


def count_parameters(checkpoint: Checkpoint) -> tuple[list[Entry], list[str]]:
    """Return the inventory with its true counts and schemes, and notes on the counting."""
    entries = take_inventory(checkpoint)
    sample = checkpoint.renamed({entry.name: entry.name for entry in entries})
    notes = []
    try:
        counted = _as_detected(entries, detect(with_implied_shapes(sample)))
    except WeightsmithError as error:
        parts = {part.name: part for part in undecoded_parts(sample)}
        counted = [_as_part(e, parts[e.name]) if e.name in parts else e for e in entries]
        notes.append(f"Weightsmith cannot decode these weights: {error.problem}")
    if unknown := [entry.name for entry in counted if entry.params is None]:
        notes.append(f"The headers do not say how many values are packed in {examples(unknown)}.")
    if tied := _tied_names(sample):
        counted = [replace(e, params=0) if e.name in tied else e for e in counted]
        notes.append(f"Tied to other tensors, so not counted as parameters: {examples(tied)}.")
    return counted, notes


def _as_detected(entries: Sequence[Entry], quantization: Quantization) -> list[Entry]:
    plain = set(quantization.plain)
    weights = {weight.parts["codes"]: weight for weight in quantization.weights}

    def counted(entry: Entry) -> Entry:
        if entry.name in plain:
            return entry
        if (weight := weights.get(entry.name)) is None:
            return replace(entry, params=0, shape=None, is_scale=True)
        scheme = printable(f"{weight.dialect}: {weight.scheme}")
        return replace(entry, params=math.prod(weight.shape), shape=weight.shape, scheme=scheme)

    return [counted(entry) for entry in entries]


def _as_part(entry: Entry, part: Part) -> Entry:
    shape = entry.shape if part.scheme and part.values == entry.info.numel else None
    return replace(
        entry, params=part.values, shape=shape, scheme=part.scheme, is_scale=not part.scheme
    )


def _tied_names(checkpoint: Checkpoint) -> list[str]:
    """Name the tensors that are the very bytes of an earlier one, as a pickle's tied ones are."""
    seen, tied = set[object](), []
    for name, tensor in checkpoint.tensors.items():
        if isinstance(tensor, StoredTensor) and tensor.info.numel:
            place = id(tensor.blob), tensor.offset, tensor.strides, tensor.info
            if place in seen:
                tied.append(name)
            seen.add(place)
    return tied
