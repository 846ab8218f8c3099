"""compressed-tensors, as llm-compressor writes it.

    weight_packed  int32 [N, K·bits/32], offset binary, with the true shape in weight_shape;
                   or uint8 [N, K/2] of FP4, low nibble first
    weight         int8 or FP8 [N, K]
    weight_scale, weight_zero_point, weight_g_idx, weight_global_scale (a divisor)

`config_groups` gives the bits and the grouping of the modules that each group targets.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...core.scheme import WHOLE, Packing, Scheme
from ...core.tensor_info import Shape
from ...core.values import as_integer, as_truth
from ...loaders.checkpoint import Checkpoint
from .layer import (
    E4M3_BYTES,
    E8M0_BYTES,
    FLOATS,
    FP8,
    Layer,
    QuantizedWeight,
    ceil_div,
    fp8_scheme,
    grid_shapes,
    modules_with,
    unsupported,
    widened,
)
from .settings import Settings, match_entries

DIALECT = "compressed-tensors"
FORMATS = (
    "pack-quantized",
    "int-quantized",
    "float-quantized",
    "naive-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
)
# Widths that do not divide 32 were packed word by word at first, and densely later.
LAST_WORDWISE_VERSION, FIRST_DENSE_VERSION = (0, 17, 1), (0, 18)
MX_GROUP = (1, 32)
WORD_BITS = 32

Group = Mapping[str, Any]


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    groups = _groups(checkpoint, settings)
    modules = list(modules_with(checkpoint, "weight_packed", "weight_scale"))
    # A lone group's targets may name modules as the loaded model does, and not as the file.
    targets = _targets(groups) if len(groups) > 1 else {}
    named = match_entries(sorted(targets), modules, settings.path).first
    classes = [target for target in targets if re.fullmatch(r"[A-Z]\w*", target)]
    for module in modules:
        layer = Layer.of_module(checkpoint, DIALECT, module)
        if len(groups) == 1:
            group = groups[0]
        else:  # an exact name beats an expression, which beats a class
            group = targets[named.get(module) or _class_of(layer, module, classes)]
        format = group.get("format") or settings.get("format", default="mixed-precision")
        if format not in FORMATS:
            raise unsupported(checkpoint, f"{DIALECT} '{format}'", layer.name)
        arguments = {k: v.lower() if isinstance(v, str) else v for k, v in group["weights"].items()}
        yield _weight(layer, arguments, format, str(settings.get("version", default="")))


def _groups(checkpoint: Checkpoint, settings: Settings) -> list[Group]:
    """Return the groups that quantize weights, or refuse the config."""
    sparsity = settings.get("sparsity_config", default={})
    if isinstance(sparsity, dict) and sparsity.get("format", "dense") != "dense":
        raise unsupported(checkpoint, f"{DIALECT} sparsity '{sparsity['format']}'")
    if settings.get("transform_config"):
        raise unsupported(checkpoint, f"{DIALECT} rotations (transform_config)")
    groups = _weight_groups(settings)
    if any(as_truth(group["weights"].get("dynamic") or 0) is not False for group in groups):
        raise unsupported(checkpoint, f"{DIALECT} dynamic weight quantization")
    return groups


def weight_arguments(settings: Settings) -> list[Group]:
    return [group["weights"] for group in _weight_groups(settings)]


def _weight_groups(settings: Settings) -> list[Group]:
    listed = settings.get("config_groups")
    groups = listed.values() if isinstance(listed, dict) else ()
    return [g for g in groups if isinstance(g, dict) and isinstance(g.get("weights"), dict)]


def _targets(groups: list[Group]) -> dict[str, Group]:
    return {
        str(target): group
        for group in groups
        for target in (group["targets"] if isinstance(group.get("targets"), list) else ())
    }


def _class_of(layer: Layer, module: str, classes: list[str]) -> str:
    """A file does not say what class a module had. Its name tells an embedding from the rest."""
    likely = [
        name for name in classes if name.endswith("Embedding" if "embed" in module else "Linear")
    ]
    candidates = likely or (classes if len(classes) == 1 else [])
    if not candidates:
        raise layer.error("no entry of config_groups targets it")
    return candidates[0]


def _weight(layer: Layer, arguments: Group, format: str, version: str) -> QuantizedWeight:
    kind, bits = arguments.get("type", "int"), layer.size(arguments.get("num_bits", 8), "num_bits")
    group = _grouping(layer, arguments)
    if kind == "int" and bits <= 8:
        shape, scheme = _integers(layer, bits, version)
    elif kind == "float" and bits == 8:
        shape, scheme = layer.take_codes("weight", FP8), fp8_scheme(layer.info("weight"))
    elif kind == "float" and bits == 4:
        shape, scheme = widened(layer.take_codes("weight_packed", ("uint8",)), 2), Scheme("e2m1", 4)
    else:
        raise unsupported(layer.checkpoint, f"{DIALECT} {bits}-bit '{kind}'", layer.name)

    if arguments.get("strategy") == "tensor_group":
        if scheme.number != "e2m1":  # versions disagree on whether the global scale applies
            raise unsupported(layer.checkpoint, f"{DIALECT} tensor_group outside FP4", layer.name)
        layer.take_factor("divisor", "weight_global_scale", shape)
    scheme = _take_scales(layer, shape, replace(scheme, group=group), format)
    if layer.has("weight_zero_point") or as_truth(arguments.get("symmetric")) is False:
        scheme = _take_zeros(layer, shape, scheme)
    if layer.has("weight_g_idx") or arguments.get("actorder") in ("group", "dynamic", True):
        layer.take("group_index", "weight_g_idx", ("int32", "int64"), [shape[-1:]])
    return layer.found(shape, scheme, "weight_shape")


def _grouping(layer: Layer, arguments: Group) -> tuple[int, int]:
    size = arguments.get("group_size")
    implied = "tensor" if size is None else "channel" if as_integer(size) == -1 else "group"
    match arguments.get("strategy") or implied:
        case "tensor":
            return WHOLE, WHOLE
        case "channel":
            return 1, WHOLE
        case "group" | "tensor_group":
            return 1, layer.size(size, "group_size")
        case "block":
            block = arguments.get("block_structure")
            if sides := re.fullmatch(r"(\d{1,9})x(\d{1,9})", str(block)):
                block = [int(side) for side in sides.groups()]
            rows, columns = layer.sizes(block, "block_structure", 2)
            return rows, columns
        case strategy:
            raise unsupported(layer.checkpoint, f"{DIALECT} strategy '{strategy}'", layer.name)


def _integers(layer: Layer, bits: int, version: str) -> tuple[Shape, Scheme]:
    if layer.has("weight") and not layer.has("weight_packed"):
        return layer.take_codes("weight", ("int8",)), Scheme("signed", 8)
    stored = layer.take_codes("weight_packed", ("int32",))
    info = layer.info("weight_shape")
    if info.shape != (len(stored),) or info.dtype.name not in ("int32", "int64"):
        raise layer.error(f"its weight_shape is {info.dtype} of shape {list(info.shape)}")
    layout = f"<{len(stored)}{'q' if info.dtype.itemsize == 8 else 'i'}"
    shape = layer.sizes(struct.unpack(layout, layer.read_bytes("weight_shape")), "weight_shape")

    options: tuple[Packing, ...] = ("stream", "words") if WORD_BITS % bits else ("stream",)
    fitting = [p for p in options if stored == (*shape[:-1], _words(shape[-1], bits, p))]
    if not fitting:
        raise layer.error(f"its weight_packed {list(stored)} is not {list(shape)} in {bits} bits")
    if len(fitting) > 1:
        written_by = tuple(map(int, re.findall(r"\d{1,4}", version)[:3]))
        if not written_by or LAST_WORDWISE_VERSION < written_by < FIRST_DENSE_VERSION:
            raise layer.error(f"its rows are too short to tell which {bits}-bit packing they have")
        fitting = ["words" if written_by <= LAST_WORDWISE_VERSION else "stream"]
    return shape, Scheme("unsigned", bits, fitting[0], bias=1 << bits - 1)


def _take_scales(layer: Layer, shape: Shape, scheme: Scheme, format: str) -> Scheme:
    stored = layer.info("weight_scale").dtype.name
    can_be_mx = scheme.number in ("e2m1", "e4m3") and scheme.group == MX_GROUP
    if format.startswith("mx") or (can_be_mx and stored in E8M0_BYTES):
        layer.take_scales("weight_scale", shape, scheme.group, E8M0_BYTES)
        return replace(scheme, scale_type="e8m0")
    e4m3 = E4M3_BYTES if "divisor" in layer.parts else ("float8_e4m3fn",)
    layer.take_scales("weight_scale", shape, scheme.group, (*FLOATS, *e4m3))
    return replace(scheme, scale_type="e4m3") if stored in e4m3 else scheme


def _take_zeros(layer: Layer, shape: Shape, scheme: Scheme) -> Scheme:
    shapes = grid_shapes(shape, scheme.group)
    is_packed = layer.info("weight_zero_point").dtype.name == "int32" and scheme.group[0] == 1
    if scheme.number == "unsigned" and is_packed:
        *stack, rows, groups = shapes[0]
        packed = (*stack, _words(rows, scheme.bits, scheme.packing), groups)
        layer.take("zeros", "weight_zero_point", ("int32",), [packed])
        return replace(scheme, zero_layout="down")
    own = ("int8", "int32") if scheme.number in ("signed", "unsigned") else ("int8", *FP8)
    layer.take("zeros", "weight_zero_point", (*own, *FLOATS), shapes)
    return scheme


def _words(count: int, bits: int, packing: Packing) -> int:
    if packing == "stream":
        return ceil_div(count * bits, WORD_BITS)
    return ceil_div(count, WORD_BITS // bits)
