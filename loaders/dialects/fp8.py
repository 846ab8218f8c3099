"""Fine-grained FP8, as DeepSeek, transformers and vLLM write it.

    weight            FP8 [N, K]; or int8 [N, K/2] of FP4, low nibble first
    weight_scale_inv  one per block of `weight_block_size`, or one in all. It is multiplied.

Fused experts are [E, N, K] under a name of their own, with that name and `_scale_inv`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...core.scheme import WHOLE, Scheme
from ..checkpoint import Checkpoint
from .layer import E8M0_BYTES, FLOATS, FP8, Layer, QuantizedWeight, fp8_scheme, fp8_tensors, widened
from .settings import Settings

DIALECT = "fine-grained FP8"
FP4_GROUP = (1, 32)


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    packed = [name for name in checkpoint if checkpoint.info(name).dtype.name == "int8"]
    for name in (*fp8_tensors(checkpoint), *packed):
        layer = Layer.of_weight(checkpoint, DIALECT, name)
        spellings = [f"{layer.leaf}_scale_inv", f"{layer.leaf}_scale"]
        spellings += ["qscale_weight", "scale"] if layer.leaf == "weight" else []
        scales = next(filter(layer.has, spellings), None)
        if scales is not None:
            yield _weight(layer, scales, settings)


def _weight(layer: Layer, scales: str, settings: Settings) -> QuantizedWeight:
    shape, info = layer.take_codes(layer.leaf, (*FP8, "int8")), layer.info(layer.leaf)
    if info.dtype.name == "int8":
        shape, scheme = widened(shape, 2), Scheme("e2m1", 4, group=FP4_GROUP)
    elif block := settings.get("weight_block_size"):
        # Never from the ratio of the shapes: blocks at the edges are short.
        scheme = fp8_scheme(info, group=layer.sizes(block, "weight_block_size", 2))
    else:
        scheme = fp8_scheme(info, group=(1 if settings.method == "fbgemm-fp8" else WHOLE, WHOLE))
    layer.take_scales(scales, shape, scheme.group, (*FLOATS, *E8M0_BYTES))
    if layer.info(scales).dtype.name in E8M0_BYTES:
        scheme = replace(scheme, scale_type="e8m0")
    return layer.found(shape, scheme, f"{layer.leaf}_activation_scale", "input_scale_ub")
