"""A base model with LoRAs merged in, as a lazy view."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from ...core.dtypes import DTYPES
from ...core.errors import WeightsMismatchError, WeightsmithError
from ...core.text import printable, shown
from ...core.values import as_number
from ...formats.dialects.layer import FP8
from ...formats.kinds import Kind, kind_of
from ...formats.llama_cpp import with_transformers_names
from ...formats.lora import peft
from ...formats.lora.adapter import COMPUTED, REPLACEMENT, Adapter
from ...formats.lora.description import describe
from ...formats.lora.peft_config import refuse_unmergeable
from ...formats.lora.placement import place
from ...formats.lora.reading import open_lora, read_lora
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived, LazyTensor
from ..dequantize import dequantize
from .changes import Change
from .peft import TRANSPOSED_MODELS, OtherNamesError, PeftMerge
from .report import MergeReport
from .tensors import Step, Updated, cast, with_step

Lora = Checkpoint | str | os.PathLike[str]
STALE_METADATA = ("modelspec.hash_sha256",)


def merge_lora(
    base: Checkpoint,
    lora: Lora,
    *,
    dtype: str = "auto",
    strength: float = 1.0,
    more: Iterable[tuple[Lora, float]] = (),
    partial: bool = False,
) -> tuple[Checkpoint, MergeReport]:
    """Return a view of `base` in which each adapted weight is merged when it is read.

    `lora` is a file, a PEFT folder or a checkpoint. `more` has further ones with their strengths.
    Weights keep their dtype; a quantized base is decoded to `dtype`. Raises at once for a LoRA that
    is not supported or does not fit. With `partial`, layers that do not fit are left out instead.
    """
    loras = [(_opened(one), _checked(value)) for one, value in ((lora, strength), *more)]
    if kind_of(base.shapes) is Kind.LORA:
        raise WeightsMismatchError(
            "this is a LoRA, not a model to merge into.", "Give the model first.", path=base.path
        )
    view, notes = _plain(base, dtype)
    total = MergeReport(0, (), (), notes, adapters=0)
    for adapter, value in loras:
        source = adapter.checkpoint
        result, report = _merged(view, adapter, value, partial)
        view = replace(
            result if value else view,
            files=(*view.files, *source.files),
            recipe=(*view.recipe, "merge-lora", *source.recipe, *[f"at {value}"] * (value != 1)),
        )
        own = [*report.notes, *(f"In the adapter: {note}" for note in source.notes)]
        if report.replaced and value not in (0, 1):
            own.append("The strength does not apply to the tensors that it replaces.")
        report = replace(report, notes=tuple(own), trigger_words=describe(adapter).trigger_words)
        total += report.named(printable(source.path.name)) if len(loras) > 1 else report
    metadata = {key: text for key, text in view.metadata.items() if key not in STALE_METADATA}
    tensors = {name: _rounded(tensor) for name, tensor in view.tensors.items()}
    return replace(view, tensors=tensors, metadata=metadata), total


def _opened(lora: Lora) -> Adapter:
    adapter = read_lora(lora) if isinstance(lora, Checkpoint) else open_lora(lora)
    refuse_unmergeable(adapter)
    return adapter


def _checked(strength: float) -> float:
    if (number := as_number(strength)) is None:
        raise WeightsmithError(f"A strength cannot be {shown(strength)}.", "Give a finite number.")
    return number


def _plain(base: Checkpoint, dtype: str) -> tuple[Checkpoint, tuple[str, ...]]:
    """FP8 without scales is widened too: most of an update is smaller than its steps."""
    plain, decoding = dequantize(base, dtype=dtype, device="cpu")
    plain = with_transformers_names(plain) if decoding.schemes else base
    widened = {
        name: cast(tensor, DTYPES[decoding.dtype], base, name)
        for name, tensor in plain.tensors.items()
        if tensor.info.dtype.name in FP8
    }
    if not (decoding.schemes or widened):
        return base, ()
    note = f"The base was quantized; the result is plain {decoding.dtype}."
    return replace(plain, tensors={**plain.tensors, **widened}), (note,)


def _merged(
    base: Checkpoint, adapter: Adapter, strength: float, partial: bool
) -> tuple[Checkpoint, MergeReport]:
    """What PEFT saved may be for a model of transformers, or else for a diffusion model."""
    model_type = base.config.get("model_type")
    has_alpha = any(update.alpha is not None for update in adapter.updates)
    expects_config = model_type or peft.has_own_file_name(adapter.checkpoint)
    needs_config = (expects_config and not has_alpha) or model_type in TRANSPOSED_MODELS
    if adapter.dialects != (peft.DIALECT.name,) or not (adapter.config.values or needs_config):
        return _placed(base, adapter, strength, partial)
    try:
        return PeftMerge(base, peft.read_adapter(adapter.checkpoint), strength).run()
    except OtherNamesError:
        if model_type in TRANSPOSED_MODELS or (model_type and not partial):
            raise
    return _placed(base, adapter, strength, partial)


def _placed(
    base: Checkpoint, adapter: Adapter, strength: float, partial: bool
) -> tuple[Checkpoint, MergeReport]:
    placement = place(adapter, base.shapes)
    if any(update.may_widen and update.label in placement.skipped for update in adapter.updates):
        raise adapter.error(
            "it is a control LoRA, which gives the model more inputs and cannot be merged.",
            "Apply it with Load LoRA.",
        )
    for update, _ in placement.placed:
        if update.kind not in COMPUTED:
            placement.skipped[update.label] = f"{update.kind}, which only Load LoRA applies"
    placement.placed = [pair for pair in placement.placed if pair[0].kind in COMPUTED]
    placement.check(str(base.path), partial=partial, may_skip=False)
    tensors = dict(base.tensors)
    merged, replaced = set(), []
    for update, places in placement.placed:
        for where in places:
            step = Step(Change(update, where, adapter.scale(update)), adapter.checkpoint, strength)
            tensors[where.name] = with_step(tensors[where.name], step)
            if update.kind == REPLACEMENT:
                replaced.append(where.name)
            else:
                merged.add(where.name)
    notes, skipped = tuple(placement.notes), tuple(placement.skipped)
    report = MergeReport(len(merged), tuple(replaced), (), notes, skipped)
    return replace(base, tensors=tensors), report


def _rounded(tensor: LazyTensor) -> LazyTensor:
    """A later merge starts from the values that would be saved."""
    return Derived(tensor.info, tensor.read) if isinstance(tensor, Updated) else tensor
