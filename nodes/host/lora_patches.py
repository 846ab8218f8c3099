"""A LoRA's updates as patches on ComfyUI's models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import comfy.lora
import comfy.model_management
import torch
from comfy.weight_adapter import WeightAdapterBase
from torch import Tensor

from ...convert.merge.changes import Change
from ...core.tensor_info import Shape
from ...core.text import counted, escaped, quoted
from ...formats.lora import peft
from ...formats.lora.absent import refuse_absent_parts
from ...formats.lora.adapter import (
    COMPUTED,
    DIFFERENCE,
    LOHA,
    LOKR,
    LORA,
    REPLACEMENT,
    Adapter,
    Update,
)
from ...formats.lora.description import LoraDescription, describe
from ...formats.lora.layers import Found, place_on
from ...formats.lora.peft_config import refuse_unmergeable
from ...formats.lora.placement import place
from ...loaders.containers.folders import PEFT_PREFIX

ENCODERS = "text_encoders."  # what sets a CLIP's keys apart from a MODEL's
_ENDINGS = {
    LORA: "lora_{}.weight",
    LOHA: "hada_{}",
    LOKR: "lokr_{}",
    DIFFERENCE: "diff",
    REPLACEMENT: "set_weight",
}


@dataclass(frozen=True)
class LoadReport:
    name: str
    model_layers: int
    clip_layers: int
    skipped: Mapping[str, str]
    """Why, by layer."""
    lora: LoraDescription
    notes: tuple[str, ...]

    def __str__(self) -> str:
        applied = self.model_layers + self.clip_layers
        total = counted(applied + len(self.skipped), "layer")
        where = f"{self.model_layers:,} in the model and {self.clip_layers:,} in CLIP"
        first = f"{escaped(self.name)}: {applied:,} of {total} took effect, {where}."
        return "\n".join((first, str(replace(self.lora, notes=())), *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "applied": self.model_layers + self.clip_layers,
            "model_layers": self.model_layers,
            "clip_layers": self.clip_layers,
            "skipped": [{"layer": layer, "reason": why} for layer, why in self.skipped.items()],
            "lora": self.lora.to_json(),
            "notes": list(self.notes),
        }


def with_lora(
    model: Any, clip: Any, adapter: Adapter, strengths: tuple[float, float], partial: bool
) -> tuple[Any, Any, LoadReport]:
    """Return patched copies of a MODEL and of a CLIP, which may be None."""
    refuse_unmergeable(adapter)
    if adapter.config.values and adapter.dialects == (peft.DIALECT.name,):
        refuse_absent_parts(peft.read_adapter(adapter.checkpoint))
    shapes = _shapes(model.model, "")
    aliases = comfy.lora.model_lora_keys_unet(model.model, {})
    if clip is not None:
        shapes |= _shapes(clip.cond_stage_model, ENCODERS)
        own = comfy.lora.model_lora_keys_clip(clip.cond_stage_model, {})
        aliases |= {alias: ENCODERS + key for alias, key in own.items() if isinstance(key, str)}
    shapes |= _widened(adapter, shapes)
    placement = place(adapter, shapes, lambda update: _by_alias(update, aliases, shapes))
    if any(strengths):  # people switch a LoRA off with zeros
        placement.check("this model", partial=partial, may_skip=True)

    # A table holds one patch for a key, so a second update of the same rows starts another.
    tables: dict[tuple[bool, int], dict[Any, Any]] = {}
    uses, layers = Counter[Any](), Counter[bool]()
    for update, places in placement.placed:
        is_clip = places[0].name.startswith(ENCODERS)
        if not strengths[is_clip]:
            placement.skipped[update.label] = "its strength is 0"
            continue
        layers[is_clip] += 1
        parts = {role: _finite(adapter, name) for role, name in update.parts.items()}
        for where in places:
            shape, key = shapes[where.name], where.name.removeprefix(ENCODERS)
            is_whole = where.is_transposed or where.size == (shape or (1,))[0]
            target = key if is_whole else (key, (0, where.start, where.size))
            shape = shape if is_whole else (where.size, *shape[1:])
            patch = _patch(Change(update, where, adapter.scale(update)), parts, shape)
            tables.setdefault((is_clip, uses[is_clip, target]), {})[target] = patch
            uses[is_clip, target] += 1

    copies = model.clone(), clip and clip.clone()
    for (is_clip, _), table in tables.items():
        copies[is_clip].add_patches(table, strengths[is_clip])
    if metadata := adapter.checkpoint.metadata:  # nodes for in-context LoRAs read settings from it
        copies[0].set_attachments("lora_metadata", dict(metadata))
    report = LoadReport(
        adapter.checkpoint.path.name,
        layers[False],
        layers[True],
        placement.skipped,
        describe(adapter),
        (*placement.notes, *adapter.checkpoint.notes),
    )
    return *copies, report


class OwnPatch(WeightAdapterBase):
    """An update that ComfyUI has no patch for, or works out otherwise than its trainer did."""

    name = "weightsmith"

    def __init__(self, loaded_keys: set[str], weights: tuple[Any, ...]) -> None:
        """`weights` is a `Change` and its parts. ComfyUI builds a copy to move those."""
        self.loaded_keys, self.weights = loaded_keys, weights

    def calculate_weight(
        self,
        weight: Tensor,
        key: str,
        strength: float,
        strength_model: float,
        offset: object,
        function: Callable[[Tensor], Tensor],
        intermediate_dtype: torch.dtype = torch.float32,
        original_weight: object = None,
    ) -> Tensor:
        change, *stored = self.weights
        parts = {
            role: comfy.model_management.cast_to_device(part, weight.device, torch.float32)
            for role, part in zip(change.update.parts, stored, strict=True)
        }
        values = weight.contiguous()
        change.applier(parts, strength)(change.matrix(values), slice(None))
        return weight.copy_(values)


def _shapes(module: torch.nn.Module, prefix: str) -> dict[str, Shape]:
    """A quantized layer's state has the shape of its codes, and its parameter the weight's."""
    state, parameters = module.state_dict(), dict(module.named_parameters())
    tensors = {key: parameters.get(key, value) for key, value in state.items()}
    return {prefix + key: tuple(t.shape) for key, t in tensors.items() if torch.is_tensor(t)}


def _widened(adapter: Adapter, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Return the shapes that a control LoRA gives to the layers that take its picture."""
    wider = {
        f"diffusion_model.{update.layer.removeprefix('diffusion_model.')}.weight": update.shape
        for update in adapter.updates
        if update.may_widen
    }
    return {
        key: new
        for key, new in wider.items()
        if (old := shapes.get(key)) and (old[:1], old[2:]) == (new[:1], new[2:]) and old < new
    }


def _by_alias(update: Update, aliases: Mapping[str, Any], shapes: Mapping[str, Shape]) -> Found:
    """ComfyUI gives a key, perhaps with a window and with a function that swaps two halves."""
    target = aliases.get(update.layer) or aliases.get(PEFT_PREFIX + update.layer) or ""
    key, *rest = (target,) if isinstance(target, str) else target
    window, swap = (*rest, None, None)[:2]
    key = key.removesuffix("weight") + "bias" if update.is_bias else key
    if key not in shapes or (window and window[0] != 0):
        return None
    return place_on(update, key, shapes[key], window and window[1:], swap is not None)


def _finite(adapter: Adapter, name: str) -> Tensor:
    part = adapter.checkpoint[name]
    if not part.sum(dtype=torch.float32).isfinite():
        raise adapter.error(
            f"{quoted(name)} holds NaN or infinity.",
            "Its training probably diverged; take an earlier save.",
        )
    return part


def _patch(change: Change, parts: dict[str, Tensor], shape: Shape) -> Any:
    """Have ComfyUI build its own patch wherever that gives the same weight."""
    update, where = change.update, change.place
    is_whole = where.shift == 0 and where.size == (update.shape or (1,))[0]
    if update.kind in COMPUTED and (
        where.is_transposed
        or parts.keys() & {"magnitude", "mid", "t1", "t2"}
        or not (is_whole or update.kind == LORA)
        or (change.scale != 1 and (update.rank is None or update.kind == DIFFERENCE))
    ):
        return OwnPatch(set(), (change, *parts.values()))
    if not is_whole:
        parts = {**parts, "up": parts["up"][change.source_rows()]}
    if "values" in parts:
        parts = {"values": parts["values"].reshape(shape)}
    ending = _ENDINGS.get(update.kind, "{}")
    named = {
        "x.dora_scale" if role == "magnitude" else f"x.{ending.format(role)}": part
        for role, part in parts.items()
    }
    if update.may_widen:
        named["x.reshape_weight"] = torch.tensor(shape)
    if update.alpha is not None:
        named["x.alpha"] = torch.tensor(change.scale * (update.rank or 1), dtype=torch.float64)
    return comfy.lora.load_lora(named, {"x": "x.weight"})["x.weight"]
