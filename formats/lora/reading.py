"""A LoRA in any dialect, read from its header into an `Adapter`."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from ...core.text import examples, quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config
from ...loaders.reading.source import RefusedError, reading
from . import differences, diffusers, kohya, lycoris, peft
from .adapter import COMPUTED, DIFFERENCE, LOHA, LOKR, LORA, REPLACEMENT, Adapter, Update
from .peft_config import refuse_other_types, with_scales
from .shapes import PartsError, measure

# Where two endings fit a name, the first counts.
DIALECTS = (diffusers.DIALECT, kohya.DIALECT, peft.DIALECT, lycoris.DIALECT, differences.DIALECT)
NOT_UNDERSTOOD = "not understood"

_ENDINGS = [
    (re.compile(f"{ending}$"), dialect.name, kind, role)
    for dialect in DIALECTS
    for ending, (kind, role) in dialect.endings.items()
]
_WHOLE_TENSOR = re.compile(r"(.+)\.(weight|scale|bias)")
_AGAIN = "Download the LoRA again."

Parts = dict[str, dict[str, str]]
"""A layer's stored names, by kind and role."""


def open_lora(path: str | os.PathLike[str]) -> Adapter:
    """Open a LoRA's file, or a folder that PEFT or diffusers saved."""
    return read_lora(peft.open_weights(path))


def read_lora(checkpoint: Checkpoint) -> Adapter:
    """Account for every tensor without reading any. Raises CheckpointError for a broken LoRA."""
    with reading(checkpoint.path):
        dialects, layers, others = _sorted_out(checkpoint)
        unread = {name: _named_kind(name) or NOT_UNDERSTOOD for name in others}
        config = Config({})
        if peft.owns_config(checkpoint, dialects):
            checkpoint, config = peft.with_adapter_config(checkpoint)
        if not dialects and set(unread.values()) <= {NOT_UNDERSTOOD}:
            refuse_other_types(config, "LORA")
            raise RefusedError(
                "it has no tensor that changes a layer, so it is not a LoRA.",
                "Check that the model and the LoRA have not changed places.",
            )
        if dialects:
            unread = _with_whole_tensors_taken(unread, layers)
        unread |= _layers_with_unread_parts(unread, layers)
        updates = [
            update
            for layer, parts in layers.items()
            if layer not in unread
            for update in _updates(checkpoint, layer, parts)
        ]
        configs = {"": config} if config.values else diffusers.header_configs(checkpoint)
        adapter = Adapter(checkpoint, dialects, tuple(updates), unread, config)
        return with_scales(adapter, configs)


def _meaning(stored: str) -> tuple[str, str, str, str] | None:
    """Return a tensor's layer, dialect, kind and role."""
    name = peft.unwrapped(stored)
    for ending, dialect, kind, role in _ENDINGS:
        if (found := ending.search(name)) and found.start():
            stream = found.groupdict().get("stream") or ""
            return name[: found.start()] + stream, dialect, kind, role
    return None


def _named_kind(name: str) -> str | None:
    levels = name.rsplit(".", 3)[1:]
    kind = next(filter(None, map(lycoris.NAMED_ONLY.get, levels)), None)
    return kind and f"{kind}, which is not supported"


def _sorted_out(checkpoint: Checkpoint) -> tuple[tuple[str, ...], dict[str, Parts], list[str]]:
    dialects: dict[str, None] = {}
    layers: dict[str, Parts] = defaultdict(lambda: defaultdict(dict))
    others = []
    for name in checkpoint:
        if (meaning := _meaning(name)) is None:
            others.append(name)
            continue
        layer, dialect, kind, role = meaning
        if (first := layers[layer][kind].setdefault(role, name)) != name:
            raise RefusedError(
                f"it holds both {quoted(first)} and {quoted(name)}.", "Save one adapter in a file."
            )
        if kind:
            dialects[dialect] = None
    return tuple(dialects), layers, others


def _with_whole_tensors_taken(unread: dict[str, str], layers: dict[str, Parts]) -> dict[str, str]:
    """A tensor under a name of the base's own was trained whole, and replaces the base's."""
    if set(unread.values()) - {NOT_UNDERSTOOD}:
        return unread  # IA3 calls its vector "weight"
    left = {}
    for name, why in unread.items():
        found = _WHOLE_TENSOR.fullmatch(peft.unwrapped(name))
        if found and not re.search(r"\.(lora_|original_module\.|bm\.)", name):
            layers[found[1]][REPLACEMENT]["bias" if found[2] == "bias" else "weight"] = name
        else:
            left[name] = why
    return left


def _layers_with_unread_parts(unread: dict[str, str], layers: dict[str, Parts]) -> dict[str, str]:
    """Such a layer would come out wrong. One with only an alpha has nothing to apply."""
    spoilt = {layer: NOT_UNDERSTOOD for layer, parts in layers.items() if not any(parts)}
    for name, why in unread.items():
        owners = (peft.unwrapped(name).rsplit(".", levels)[0] for levels in (1, 2))
        spoilt |= {layer: why for layer in owners if layer in layers}
    return spoilt


def _updates(checkpoint: Checkpoint, layer: str, kinds: Parts) -> Iterator[Update]:
    common = kinds.get("", {})
    for kind, parts in kinds.items():
        if kind in (DIFFERENCE, REPLACEMENT):
            for role, name in parts.items():
                update = _update(checkpoint, layer, kind, {"values": name}, {})
                yield replace(update, is_bias=role == "bias")
        elif kind:
            factors = {role: name for role, name in parts.items() if role != "bias"}
            update = _update(checkpoint, layer, kind, factors, common)
            yield update
            if "bias" in parts:  # it has the scale of the weight's update
                bias = _update(checkpoint, layer, DIFFERENCE, {"values": parts["bias"]}, {})
                scale = {"rank": update.rank, "alpha": update.alpha, "divisor": update.divisor}
                yield replace(bias, is_bias=True, **scale)  # type: ignore[arg-type]


def _update(
    checkpoint: Checkpoint, layer: str, kind: str, parts: dict[str, str], common: dict[str, str]
) -> Update:
    infos = {role: checkpoint.info(name) for role, name in parts.items()}
    if whole := [parts[role] for role, info in infos.items() if not info.dtype.is_float]:
        raise RefusedError(
            f"{quoted(whole[0])} is quantized or holds integers.", "Use the original LoRA."
        )
    if empty := [parts[role] for role, info in infos.items() if not info.numel]:
        raise RefusedError(
            f"{quoted(empty[0])} is empty.",
            "Under DeepSpeed ZeRO-3 or FSDP, gather the weights before saving them.",
        )
    try:
        shape, rank = measure(kind, {role: info.shape for role, info in infos.items()})
    except KeyError as error:
        role = error.args[0]
        alias = {"down": " (lora_A)", "up": " (lora_B)"}.get(role, "")
        problem = f"the {kind} of {quoted(layer)} lacks its {role} matrix{alias}."
        raise RefusedError(problem, _AGAIN) from None
    except PartsError:
        found = examples([f"{role} is {list(info.shape)}" for role, info in infos.items()], 6)
        raise RefusedError(
            f"the parts of {quoted(layer)} do not multiply: {found}.",
            "They are transposed or of different ranks, or for a grouped convolution.",
        ) from None
    alpha = common.get("alpha") if rank or kind not in COMPUTED else None
    is_embedding = ".lora_embedding_" in parts.get("down", "")
    update = Update(layer, kind, parts, shape, rank, alpha, rank or 1, is_transposed=is_embedding)
    # Black Forest Labs' control LoRAs do not mark the layer, but also replace the norms.
    is_control = layer == "img_in" and "single_blocks.0.norm.key_norm.scale" in checkpoint
    update = replace(update, may_widen=kind == LORA and (is_control or "new shape" in common))
    if "magnitude" not in common:
        return update
    update = replace(update, parts={**parts, "magnitude": common["magnitude"]})
    if kind not in (LORA, LOHA, LOKR):
        return update
    name = common["magnitude"]
    lengths = checkpoint.info(name).shape
    # PEFT's are for the outputs, though a convolution's are [1, out, 1, 1].
    by_columns = name.endswith(".dora_scale") and lengths[:1] == (1,) != shape[:1]
    count = prod(lengths)
    if not count or (prod(shape[1:]) % count if by_columns else count != shape[0]):
        raise RefusedError(
            f"{quoted(name)} is {list(lengths)}, and its layer {list(shape)}.", _AGAIN
        )
    return replace(update, has_column_magnitudes=by_columns)
