"""Bring checkpoints into one form: plain values, under the same family of names."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

from ...core.errors import SchemeError, WeightsMismatchError
from ...core.scheme import Scheme
from ...formats.dialects.detection import detect
from ...formats.kinds import diffusion_prefix
from ...formats.llama_cpp import with_transformers_names
from ...formats.names.diffusers import with_original_names
from ...formats.names.fused import parts_to_fuse, with_fused_names
from ...formats.targets.plain import plain_view
from ...kernels.devices import CPU
from ...kernels.workspace import Workspace
from ...loaders.checkpoint import Checkpoint
from ...loaders.megatron.experts import with_separate_experts
from ...loaders.tensors.lazy import LazyTensor
from .decoded import Decoded
from .report import Stored

_EXPERT = re.compile(r"(?<=\.experts\.)\d+\.(?:gate|up|(down))_proj\.weight$")


@dataclass(frozen=True)
class Side:
    tensors: Mapping[str, LazyTensor]
    packed: Mapping[str, tuple[Scheme, float]]
    """Each quantized weight's scheme, and the bytes that it takes per value."""
    helpers: Mapping[str, LazyTensor]
    """Scales of activations, which only a quantized model has."""
    notes: tuple[str, ...]
    refusal: SchemeError | None = None
    """Why the tensors are the stored codes, and not the values that they stand for."""

    def scheme(self, name: str) -> Scheme | None:
        return self._packing(name)[0]

    def stored(self, name: str) -> Stored:
        info, (scheme, size) = self.tensors[name].info, self._packing(name)
        return Stored(name, info.shape, str(scheme or info.dtype), round(info.numel * size))

    def fused(self, view: Checkpoint, parts: Mapping[str, Sequence[str]]) -> Side:
        """A tensor that is joined from several has the coarsest of their schemes."""
        packed = {}
        for name, olds in parts.items():
            if schemes := [self.packed[old] for old in olds if old in self.packed]:
                nbytes = sum(self.stored(old).bytes for old in olds)
                coarsest, _ = min(schemes, key=itemgetter(1))
                packed[name] = coarsest, nbytes / (view.info(name).numel or 1)
        return replace(self, tensors=view.tensors, packed=packed, notes=view.notes)

    def _packing(self, name: str) -> tuple[Scheme | None, float]:
        fused = _EXPERT.sub(lambda found: "down_proj" if found[1] else "gate_up_proj", name)
        plain = None, self.tensors[name].info.dtype.itemsize
        return self.packed.get(name) or self.packed.get(fused) or plain


def sides_of(checkpoints: Sequence[Checkpoint]) -> list[Side]:
    """Open one checkpoint or two. Names and layouts are changed only where the two disagree."""
    checkpoints = _translated(checkpoints, with_transformers_names, "llama.cpp")
    checkpoints = _translated(checkpoints, with_original_names, "diffusers")
    sides = [_side(checkpoint) for checkpoint in checkpoints]
    refusals = [side.refusal for side in sides if side.refusal]
    if 0 < len(refusals) < len(sides):  # codes cannot be held against values
        raise refusals[0]
    if not refusals:
        sides = _fused_alike(checkpoints, sides)
    separate = [with_separate_experts(side.tensors) for side in sides]
    if len({form for _, form in separate}) > 1:
        sides = [replace(side, tensors=t) for side, (t, _) in zip(sides, separate, strict=True)]
    shared = [name for name in sides[0].helpers if name in sides[-1].helpers]
    return [replace(s, tensors={**s.tensors, **{n: s.helpers[n] for n in shared}}) for s in sides]


def _translated(
    checkpoints: Sequence[Checkpoint], translate: Callable[[Checkpoint], Checkpoint], source: str
) -> Sequence[Checkpoint]:
    def attempt(checkpoint: Checkpoint) -> Checkpoint:
        try:
            result = translate(checkpoint)
        except (SchemeError, WeightsMismatchError) as error:
            return checkpoint.noting(f"Its names were not translated: {error.problem}")
        # Its own notes are for someone who goes on to load the model.
        notes = *checkpoint.notes, f"Translated its tensors from the names and layout of {source}."
        return checkpoint if result is checkpoint else replace(result, notes=notes)

    results = [attempt(checkpoint) for checkpoint in checkpoints]
    is_alike = all(new is not old for new, old in zip(results, checkpoints, strict=True))
    return checkpoints if is_alike else results


def _fused_alike(checkpoints: Sequence[Checkpoint], sides: Sequence[Side]) -> list[Side]:
    """Join query, key and value where only one side has them apart. They must be decoded first."""
    plain = [
        replace(checkpoint, tensors=side.tensors, notes=side.notes)
        for checkpoint, side in zip(checkpoints, sides, strict=True)
    ]
    fused = _translated(
        plain, lambda each: with_fused_names(each, diffusion_prefix(each.shapes)), "diffusers"
    )
    return [
        replace(side, notes=new.notes)
        if new.tensors is old.tensors
        else side.fused(new, parts_to_fuse(old, diffusion_prefix(old.shapes)))
        for side, old, new in zip(sides, plain, fused, strict=True)
    ]


def _side(checkpoint: Checkpoint) -> Side:
    try:
        found = detect(checkpoint)
    except SchemeError as error:
        if any(checkpoint.info(name).dtype.block_values > 1 for name in checkpoint):
            raise
        note = f"Its tensors were taken as they are stored, and not decoded: {error.problem}"
        return Side(checkpoint.tensors, {}, {}, (*checkpoint.notes, note), error)
    view = plain_view(checkpoint, found, "float32", partial(Decoded, checkpoint, Workspace(CPU)))
    tensors, packed, used = dict(view.tensors), {}, set(found.plain)
    for weight in found.weights:
        parts = [checkpoint.tensors[name] for name in weight.parts.values()]
        used.update(weight.parts.values())
        if len(parts) == 1 and parts[0].info.dtype.is_float:  # FP8 without a scale
            tensors[weight.name] = parts[0]
        else:
            nbytes = sum(part.info.nbytes for part in parts)
            packed[weight.name] = weight.scheme, nbytes / (tensors[weight.name].info.numel or 1)
    helpers = {
        n: t for n, t in checkpoint.tensors.items() if n not in used and t.info.dtype.is_float
    }
    return Side(tensors, packed, helpers, (*checkpoint.notes, *found.notes))
