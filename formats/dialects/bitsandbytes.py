"""bitsandbytes. Neither format needs a config.

4-bit  weight holds the flattened matrix, high nibble first, in bytes of any declared dtype.
       weight.quant_state.bitsandbytes__nf4 (or __fp4) is JSON with the shape and the block size.
       weight.quant_map is the table and weight.absmax the scales, which may be codes themselves.
int8   weight int8 [N, K], and SCB [N]: each row's largest magnitude.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from ...core.scheme import WHOLE, Scheme
from ...loaders.checkpoint import Checkpoint
from .layer import BYTES, FLOATS, Layer, QuantizedWeight, ceil_div, modules_with, unsupported
from .settings import Settings

DIALECT = "bitsandbytes"
STATE = ".quant_state.bitsandbytes__"
MAX_BLOCK = 1 << 16  # the library's largest is 4,096, and a short last block is padded to it
MAX_FLOAT32 = 3.4e38


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    for name in checkpoint:
        if STATE in name:
            layer = Layer.of_weight(checkpoint, DIALECT, name.partition(STATE)[0])
            yield _four_bits(layer, name.removeprefix(layer.stem))
    for module in modules_with(checkpoint, "SCB"):
        yield _eight_bits(Layer.of_module(checkpoint, DIALECT, module))


def _four_bits(layer: Layer, marker: str) -> QuantizedWeight:
    state, leaf = layer.read_json(marker), layer.leaf
    shape = layer.sizes(state.get("shape"), "shape")
    size, count = layer.size(state.get("blocksize"), "blocksize"), math.prod(shape)
    if size % 2 or size > MAX_BLOCK:
        raise unsupported(layer.checkpoint, f"{DIALECT} blocks of {size}", layer.name)
    stored_bytes = layer.take("codes", leaf, (*BYTES, *FLOATS)).nbytes
    if stored_bytes != ceil_div(count, 2):
        raise layer.error(f"its {stored_bytes:,} bytes are not {list(shape)} in 4 bits")
    layer.take("table", f"{leaf}.quant_map", FLOATS, [(16,)])
    scheme = Scheme("table", 4, "high_first", (1, size), scale_layout="flat")
    blocks = ceil_div(count, size)
    if "nested_offset" not in state:
        layer.take("scales", f"{leaf}.absmax", FLOATS, [(blocks,)])
        return layer.found(shape, scheme, marker)

    nested = layer.size(state.get("nested_blocksize"), "nested_blocksize")
    offset = state["nested_offset"]
    if type(offset) not in (int, float) or not abs(offset) <= MAX_FLOAT32:
        raise layer.error("its nested_offset is not a finite number")
    layer.take("scales", f"{leaf}.absmax", ("uint8",), [(blocks,)])
    layer.take("nested_table", f"{leaf}.nested_quant_map", FLOATS, [(256,)])
    layer.take("nested_scales", f"{leaf}.nested_absmax", FLOATS, [(ceil_div(blocks, nested),)])
    scheme = replace(scheme, nested_group=nested, nested_offset=float(offset))
    return layer.found(shape, scheme, marker)


def _eight_bits(layer: Layer) -> QuantizedWeight:
    if layer.has("weight_format") and any(layer.read_bytes("weight_format")):
        raise unsupported(layer.checkpoint, f"{DIALECT} int8 in a GPU's tile order", layer.name)
    shape = layer.take_codes("weight", ("int8",), stacked=False)
    layer.take_scales("SCB", shape, (1, WHOLE))
    scheme = Scheme("signed", 8, group=(1, WHOLE), multiplier=1 / 127)
    return layer.found(shape, scheme, "weight_format")
