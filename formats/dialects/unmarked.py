"""FP8 and int8 beside a scale, where no config or marker names a format.

    weight                          FP8 or int8 [N, K]
    weight_scale or scale_weight    one in all, one per row, per group of a row or per square block
    weight_scale_inv                FP8 only: one per square block

The scales are multiplied. Which values share one is told by the two shapes. Those can fit more than
one grouping, since groups at the edges may be short, and since a vector may be for the rows or the
columns of a square. Then the marker or the file's other layers must settle it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...core.errors import Option, SchemeError
from ...core.scheme import WHOLE, Scheme
from ...core.text import examples, quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config
from . import comfy
from .layer import (
    FLOATS,
    FP8,
    INFERRED,
    Layer,
    QuantizedWeight,
    fp8_scheme,
    grid_shapes,
    modules_with,
)
from .settings import Settings

INVERSE = "weight_scale_inv"
SCALES = (*comfy.SCALES, INVERSE)
USUAL_SIZES = tuple(2**power for power in range(3, 11))
SIZE_OPTIONS = ("group_size", "block_size")
# Any other option might change the values.
KNOWN_OPTIONS = (
    *SIZE_OPTIONS,
    "format",
    "per_row",
    "convrot",
    "convrot_groupsize",
    "orig_dtype",
    "full_precision_matrix_mult",
)
ROWS, COLUMNS = (1, WHOLE), (WHOLE, 1)

Group = tuple[int, int]


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    marked, layers = comfy.marked_layers(checkpoint), []
    for module in modules_with(checkpoint, *SCALES):
        layer, options = Layer.of_module(checkpoint, INFERRED, module), marked.get(module, {})
        if scales := _scales_of(layer):
            layers.append((layer, scales, options, _readings(layer, scales, options)))
    certain = {group for *_, groups in layers if len(groups) == 1 for group in groups}
    for layer, scales, options, groups in layers:
        if agreed := groups if len(groups) == 1 else groups & certain:
            groups = agreed
        if len(groups) > 1:
            raise _ambiguous(layer, scales, groups)
        if groups and COLUMNS not in groups:  # the rest is refused as unexplained
            yield _weight(layer, scales, options, *groups)


def _scales_of(layer: Layer) -> str | None:
    """Name the scales of an 8-bit matrix, if it has one tensor of them."""
    present = list(filter(layer.has, SCALES))
    if len(present) > 1 or not layer.has("weight"):
        return None
    codes, scales = layer.info("weight"), layer.info(present[0])
    dtypes = FP8 if present == [INVERSE] else (*FP8, "int8")
    is_matrix = codes.dtype.name in dtypes and len(codes.shape) == 2 and codes.numel
    return present[0] if is_matrix and scales.dtype.name in FLOATS and scales.numel else None


def _readings(layer: Layer, scales: str, options: comfy.Options) -> set[Group]:
    """List the groupings that give the scales their shape."""
    shape, stored = layer.info("weight").shape, layer.info(scales)
    if stored.numel == 1:
        return {(WHOLE, WHOLE)}
    is_per_row = Config(options, layer.checkpoint.path).flag("per_row")
    if scales != INVERSE and stored.shape in grid_shapes(shape, ROWS):
        return {ROWS, COLUMNS} if stored.shape == shape[1:] and not is_per_row else {ROWS}
    if len(stored.shape) != 2:
        return {COLUMNS} if stored.shape == shape[1:] else set()
    even = [side // n for side, n in zip(shape, stored.shape, strict=True) if side % n == 0]
    stated = [layer.size(options[key], key) for key in SIZE_OPTIONS if options.get(key)]
    sizes = stated or [*USUAL_SIZES, *(size for size in even if size >= USUAL_SIZES[0])]
    groups = {(size, size) for size in sizes}
    groups |= {(1, size) for size in sizes if scales != INVERSE}
    return {group for group in groups if stored.shape in grid_shapes(shape, group)}


def _weight(layer: Layer, scales: str, options: comfy.Options, group: Group) -> QuantizedWeight:
    if unknown := [key for key in options if key not in KNOWN_OPTIONS]:
        raise layer.error(f"its marker has the unknown options {examples(unknown)}")
    shape, codes = layer.take_codes("weight", (*FP8, "int8")), layer.info("weight")
    layer.take_scales(scales, shape, group)
    scheme = fp8_scheme(codes) if codes.dtype.name in FP8 else Scheme("signed", 8)
    layout = shape, replace(scheme, group=group)
    if Config(options, layer.checkpoint.path).flag("convrot"):
        layout = comfy.rotated(layer, options, *layout)
    return layer.found(*layout, comfy.MARKER)


def _ambiguous(layer: Layer, scales: str, groups: set[Group]) -> SchemeError:
    words = {ROWS: "row", COLUMNS: "column"}
    readings = " or per ".join(sorted(words.get(g, f"block of {g[0]}x{g[1]}") for g in groups))
    return SchemeError(
        layer.checkpoint.path,
        f"{quoted(layer.name)} is {list(layer.info('weight').shape)} and its {scales} is "
        f"{list(layer.info(scales).shape)}, which can mean a scale per {readings}. "
        "No config or marker says which.",
        "Open the model's folder.",
        Option("config", "For a single file, give its quantization config with {}."),
    )
