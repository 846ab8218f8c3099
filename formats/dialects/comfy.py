"""ComfyUI's own formats, which come in single files without a config.

A layer's format is JSON in the header's `_quantization_metadata` or in its `comfy_quant` tensor.
Older files have only FP8 weights with a `scale_weight`, and a tensor named `scaled_fp8`.
Each function below gives one format's layout.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ...core.scheme import WHOLE, Scheme
from ...core.tensor_info import Shape
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config
from ...loaders.reading.json_files import parse_object
from ...loaders.reading.source import MalformedError, reading
from .layer import (
    BYTES,
    E4M3_BYTES,
    E8M0_BYTES,
    FLOATS,
    FP8,
    INFERRED,
    SMOOTHING,
    Layer,
    QuantizedWeight,
    ceil_div,
    fp8_scheme,
    modules_with,
    unsupported,
    widened,
)
from .settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

DIALECT = "comfy"
METADATA_KEY = "_quantization_metadata"
MARKER = "comfy_quant"
LEGACY_MARKER = "scaled_fp8"
SCALES = ("scale_weight", "weight_scale")
UNPACKED_FORMATS = ("float8_e4m3fn", "float8_e5m2", "int8_tensorwise")  # a code for each value
# The header may name layers as the bare model does, in a file that has them under a prefix.
MODEL_PREFIXES = ("", "model.diffusion_model.", "diffusion_model.", "model.", "net.")
LOOSE_FORMAT = re.compile(r"(int8|float8_e4m3fn|float8_e5m2)_(row|block)wise")
ROTATIONS = (4, 16, 64, 256, 1024, 4096)

Options = Mapping[str, Any]
Layout = tuple[Shape, Scheme]


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    marked = marked_layers(checkpoint)
    for module, options in marked.items():
        layer = Layer.of_module(checkpoint, DIALECT, module)
        format, nested = str(options.get("format")), options.get("params")
        if settings.method == "modelopt" and format == "fp8":  # its exporter writes markers too
            continue
        if not settings.method and is_incomplete(options):
            continue
        if format not in FORMATS:
            raise unsupported(checkpoint, f"ComfyUI's format '{format}'", layer.name)
        layout = FORMATS[format](layer, {**(nested if isinstance(nested, dict) else {}), **options})
        yield layer.found(*layout, MARKER)

    dialect = DIALECT if modules_with(checkpoint, LEGACY_MARKER) else INFERRED
    for scales in SCALES[:1] if settings.method else SCALES:
        for module in modules_with(checkpoint, scales):
            layer = Layer.of_module(checkpoint, dialect, module)
            # With no marker, only FP8 with one scale can mean but one thing.
            is_fp8 = layer.has("weight") and layer.info("weight").dtype.name in FP8
            if module not in marked and is_fp8 and layer.info(scales).numel == 1:
                yield layer.found(*_fp8(layer, {}, scales))


def marked_layers(checkpoint: Checkpoint) -> dict[str, Options]:
    """Return the options of each module that the header or a marker names. The header wins."""
    marked: dict[str, Options] = {
        module: options if isinstance(options, dict) else {"format": options}
        for name, options in header_layers(checkpoint).items()
        if (module := module_named(checkpoint, name)) is not None
    }
    for module in modules_with(checkpoint, MARKER):
        if module not in marked:
            marked[module] = Layer.of_module(checkpoint, DIALECT, module).read_json(MARKER)
    return marked


def without_smoothing(checkpoint: Checkpoint) -> Checkpoint:
    """Hide the input scales that ComfyUI applies itself, which are those of its NVFP4 layers."""
    if not modules_with(checkpoint, SMOOTHING):
        return checkpoint
    marked = marked_layers(checkpoint).items()
    return checkpoint.without({f"{m}.{SMOOTHING}" for m, o in marked if o.get("format") == "nvfp4"})


def is_incomplete(options: Options) -> bool:
    """Tell whether a marker leaves the layout to be told from the shapes."""
    return "format" not in options or bool(LOOSE_FORMAT.fullmatch(str(options["format"])))


def is_marker(name: str) -> bool:
    return name.endswith(f".{MARKER}")


def is_scale(name: str) -> bool:
    return name.rpartition(".")[2] in (*SCALES, SMOOTHING)


def packed_weights(tensors: Mapping[str, Tensor]) -> set[str]:
    """Name the weights, in a state dict with markers, that are not stored in their own shape."""
    return {
        name.removesuffix(MARKER) + "weight"
        for name in filter(is_marker, tensors)
        if json.loads(tensors[name].numpy().tobytes()).get("format") not in UNPACKED_FORMATS
    }


def header_layers(checkpoint: Checkpoint) -> dict[str, Any]:
    if METADATA_KEY not in checkpoint.metadata:
        return {}
    with reading(checkpoint.path):
        text = checkpoint.metadata[METADATA_KEY].encode(errors="replace")
        layers = parse_object(text, METADATA_KEY).get("layers")
        if not isinstance(layers, dict):
            raise MalformedError(f"its {METADATA_KEY} lists no layers")
    return layers


def module_named(checkpoint: Checkpoint, name: str) -> str | None:
    """Find the module that the header means by `name`."""
    modules = (prefix + name for prefix in MODEL_PREFIXES)
    return next((module for module in modules if f"{module}.weight" in checkpoint), None)


def _fp8(layer: Layer, options: Options, scales: str = "weight_scale") -> Layout:
    """FP8 [N, K] and one scale."""
    shape = layer.take_codes("weight", FP8)
    group = _take_tensor_or_row_scales(layer, scales, shape)
    return shape, fp8_scheme(layer.info("weight"), group=group)


def _nvfp4(layer: Layer, options: Options) -> Layout:
    """FP4 [N, K/2], high nibble first; swizzled E4M3 scales per 16; one factor."""
    if "modelopt" in layer.checkpoint.metadata.get("quantization_config", ""):
        what = "ModelOpt's NVFP4 under ComfyUI's marker, in an order that the file does not state"
        raise unsupported(layer.checkpoint, what, layer.name)
    shape = widened(layer.take_codes("weight", ("uint8",)), 2)
    layer.take("scales", "weight_scale", E4M3_BYTES, [swizzled(shape, 16)])
    layer.take_factor("factor", "weight_scale_2", shape)
    return shape, Scheme("e2m1", 4, "high_first", (1, 16), 0, "e4m3", "swizzled")


def _mxfp8(layer: Layer, options: Options) -> Layout:
    """E4M3 [N, K]; swizzled E8M0 scales per 32."""
    shape = layer.take_codes("weight", ("float8_e4m3fn",))
    layer.take("scales", "weight_scale", E8M0_BYTES, [swizzled(shape, 32)])
    return shape, Scheme("e4m3", 8, group=(1, 32), scale_type="e8m0", scale_layout="swizzled")


def _int8(layer: Layer, options: Options) -> Layout:
    """int8 [N, K] and one scale, or one per row; rotated on request."""
    shape = layer.take_codes("weight", ("int8",))
    scheme = Scheme("signed", 8, group=_take_tensor_or_row_scales(layer, "weight_scale", shape))
    is_rotated = Config(options, layer.checkpoint.path).flag("convrot")
    return rotated(layer, options, shape, scheme) if is_rotated else (shape, scheme)


def _w4a4(layer: Layer, options: Options) -> Layout:
    """Two's-complement nibbles [N, K/2] and a scale per row; rotated."""
    shape = widened(layer.take_codes("weight", BYTES), 2)
    layer.take_scales("weight_scale", shape, (1, WHOLE))
    return rotated(layer, options, shape, Scheme("signed", 4, group=(1, WHOLE)))


def _w4a8(layer: Layer, options: Options) -> Layout:
    """Nibbles [N, K/2], less 8 or through a codebook, brought to int8 by a scale per group."""
    shape = widened(layer.take_codes("weight", BYTES), 2)
    if not layer.has("weight_codebook"):
        return _through_int8(layer, options, shape, Scheme("unsigned", 4, bias=8))
    layer.take("table", "weight_codebook", FLOATS, [(16,)])
    return _through_int8(layer, options, shape, Scheme("table", 4))


def _planes(layer: Layer, options: Options, bits: int) -> Layout:
    """[N, K·bits/8]: the low four bits of a row, then the rest. Offset binary, then as above."""
    *outer, row_bytes = layer.take_codes("weight", BYTES)
    if row_bytes % bits:
        raise layer.error(f"its rows of {row_bytes} bytes do not hold whole {bits}-bit codes")
    scheme = Scheme("unsigned", bits, "planes", bias=1 << bits - 1)
    return _through_int8(layer, options, (*outer, row_bytes // bits * 8), scheme)


def _awq(layer: Layer, options: Options) -> Layout:
    """Nibbles [N, K/2], less 8; scales and offsets [groups, N]."""
    rows, columns = widened(layer.take_codes("weight", BYTES, stacked=False), 2)
    size = layer.size(options.get("group_size", 64), "group_size")
    for role, suffix in (("scales", "weight_scale"), ("offsets", "weight_zeros")):
        layer.take(role, suffix, FLOATS, [(ceil_div(columns, size), rows)])
    return (rows, columns), Scheme("unsigned", 4, group=(1, size), bias=8, scale_layout="columns")


def _through_int8(layer: Layer, options: Options, shape: Shape, scheme: Scheme) -> Layout:
    if layer.has("weight_correction"):
        raise unsupported(layer.checkpoint, "comfy-kitchen's weight_correction", layer.name)
    group = 1, layer.size(options.get("group_size", 16), "group_size")
    layer.take_scales("weight_s_rel", shape, group, (*E4M3_BYTES, *FLOATS))
    layer.take("row_scales", "weight_s_channel", FLOATS, [shape[:-1], (*shape[:-1], 1)])
    if layer.info("weight_s_rel").dtype.name in E4M3_BYTES:
        scheme = replace(scheme, scale_type="e4m3")
    return rotated(layer, options, shape, replace(scheme, group=group))


def rotated(layer: Layer, options: Options, shape: Shape, scheme: Scheme) -> Layout:
    size = layer.size(options.get("convrot_groupsize", 256), "convrot_groupsize")
    if size not in ROTATIONS or shape[-1] % size:
        raise layer.error(
            f"its convrot_groupsize {size} is not a power of 4 that divides {shape[-1]}"
        )
    return shape, replace(scheme, rotation=size)


def _take_tensor_or_row_scales(layer: Layer, suffix: str, shape: Shape) -> tuple[int, int]:
    is_per_row = layer.info(suffix).shape in (shape[:-1], (*shape[:-1], 1))
    group = 1 if is_per_row else WHOLE, WHOLE
    layer.take_scales(suffix, shape, group)
    return group


def swizzled(shape: Shape, group_size: int) -> Shape:
    *stack, rows, columns = shape
    return (*stack, ceil_div(rows, 128) * 128, ceil_div(ceil_div(columns, group_size), 4) * 4)


FORMATS: dict[str, Callable[[Layer, Options], Layout]] = {
    "float8_e4m3fn": _fp8,
    "float8_e5m2": _fp8,
    "nvfp4": _nvfp4,
    "mxfp8": _mxfp8,
    "int8_tensorwise": _int8,
    "convrot_w4a4": _w4a4,
    "asym_w4a8_int8": _w4a8,
    "w5a8_int8": partial(_planes, bits=5),
    "w6a8_int8": partial(_planes, bits=6),
    "awq_w4a16": _awq,
}
