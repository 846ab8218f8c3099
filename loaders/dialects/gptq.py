"""GPTQ, as AutoGPTQ and GPTQModel write it.

qweight  int32 [K·bits/32, N], a stream of bits down each column
qzeros   int32 [groups, N·bits/32], along each row; one too low in the first format
scales   [groups, N]
g_idx    [K], each column's group
"""

from __future__ import annotations

from collections.abc import Iterator

from ...core.scheme import WHOLE, Scheme
from ..checkpoint import Checkpoint
from .layer import FLOATS, Layer, QuantizedWeight, ceil_div, modules_with, not_served
from .settings import Settings, matches

DIALECT = "GPTQ"
MIDDLE_ZEROS = {2: 0xAA, 4: 0x88, 8: 0x80}  # a byte of a symmetric layer's true zeros, by bits


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    format = str(settings.get("checkpoint_format", "format", default="gptq")).lower()
    if settings.get("is_marlin_format"):
        format = "marlin"
    if format not in ("gptq", "gptq_v2"):
        raise not_served(checkpoint, f"{DIALECT} repacked as '{format}'")
    for module in modules_with(checkpoint, "qweight", "qzeros"):
        layer = Layer.of_module(checkpoint, DIALECT, module)
        yield _weight(layer, _with_overrides(settings, module), is_first_format=format == "gptq")


def _with_overrides(settings: Settings, module: str) -> Settings:
    dynamic = settings.get("dynamic")
    for pattern, overrides in dynamic.items() if isinstance(dynamic, dict) else ():
        applies = not pattern.startswith("-:") and matches(
            f"re:{pattern.removeprefix('+:')}", module
        )
        if applies and isinstance(overrides, dict):
            return Settings({**settings.values, **overrides})
    return settings


def _weight(layer: Layer, settings: Settings, *, is_first_format: bool) -> QuantizedWeight:
    bits, size = layer.size(settings.get("bits"), "bits"), settings.get("group_size", default=-1)
    if bits not in (2, 3, 4, 8):
        raise not_served(layer.checkpoint, f"{bits}-bit {DIALECT}", layer.name)
    group_size = WHOLE if size == -1 else layer.size(size, "group_size")
    words, rows = layer.take_codes("qweight", ("int32",), stacked=False)
    columns = words * 32 // bits
    if layer.has("g_idx") or (settings.get("desc_act") and group_size != WHOLE):
        columns = layer.take("group_index", "g_idx", ("int32", "int64")).numel
        if ceil_div(columns * bits, 32) != words:
            raise layer.error(
                f"its {words} rows of qweight are not {columns} values of {bits} bits"
            )
    groups = ceil_div(columns, group_size or columns)
    layer.take("scales", "scales", FLOATS, [(groups, rows)])
    layer.take("zeros", "qzeros", ("int32",), [(groups, ceil_div(rows * bits, 32))])
    if is_first_format and settings.get("sym") and bits in MIDDLE_ZEROS:
        zeros = layer.read_bytes("qzeros")
        if zeros.count(MIDDLE_ZEROS[bits]) == len(zeros):
            raise layer.error('its zeros are those of "checkpoint_format": "gptq_v2", not "gptq"')
    scheme = Scheme(
        "unsigned",
        bits,
        "columns",
        (1, group_size),
        scale_layout="columns",
        zero_layout="across_less_one" if is_first_format else "across",
    )
    return layer.found((rows, columns), scheme)
