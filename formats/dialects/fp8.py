"""Fine-grained FP8, as DeepSeek, transformers and vLLM write it.

    weight            FP8 [N, K]; or int8 [N, K/2] of FP4, low nibble first
    weight_scale_inv  one per block of `weight_block_size`, or one in all. It is multiplied.

Fused experts are [E, N, K] under a name of their own, with that name and `_scale_inv`. Without
blocks, `gate_up_proj` may have a scale for each half. An embedding has one `weight_scale` even in
a model of blocks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...core.scheme import WHOLE, Scheme
from ...core.tensor_info import Shape
from ...loaders.checkpoint import Checkpoint
from .layer import (
    E8M0_BYTES,
    FLOATS,
    FP8,
    Layer,
    QuantizedWeight,
    fp8_scheme,
    fp8_tensors,
    unsupported,
    widened,
)
from .settings import Settings

DIALECT = "fine-grained FP8"
FP4_PAIRS = ("int8", "float4_e2m1fn_x2")
FP4_GROUP = (1, 32)
DEFAULT_BLOCK = (128, 128)


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    if settings.get("weight_scale_semantics"):  # the same names, but the scales are divisors
        raise unsupported(checkpoint, "GPTQModel's FP8")
    packed = [name for name in checkpoint if checkpoint.info(name).dtype.name in FP4_PAIRS]
    for name in (*fp8_tensors(checkpoint), *packed):
        layer = Layer.of_weight(checkpoint, DIALECT, name)
        spellings = [f"{layer.leaf}_scale_inv", f"{layer.leaf}_scale"]
        spellings += ["qscale_weight", "scale"] if layer.leaf == "weight" else []
        scales = next(filter(layer.has, spellings), None)
        if scales is not None:
            yield _weight(layer, scales, settings)


def _weight(layer: Layer, scales: str, settings: Settings) -> QuantizedWeight:
    shape, info = layer.take_codes(layer.leaf, (*FP8, *FP4_PAIRS)), layer.info(layer.leaf)
    if info.dtype.name in FP4_PAIRS:
        shape, scheme = widened(shape, 2), Scheme("e2m1", 4, group=FP4_GROUP)
    else:
        scheme = fp8_scheme(info, group=_grouping(layer, shape, scales, settings))
    layer.take_scales(scales, shape, scheme.group, (*FLOATS, *E8M0_BYTES))
    if layer.info(scales).dtype.name in E8M0_BYTES:
        scheme = replace(scheme, scale_type="e8m0")
    return layer.found(shape, scheme, f"{layer.leaf}_activation_scale", "input_scale_ub")


def _grouping(layer: Layer, shape: Shape, scales: str, settings: Settings) -> tuple[int, int]:
    """Blocks never come from the ratio of the shapes: those at the edges are short."""
    stored = layer.info(scales)
    if settings.method == "fbgemm-fp8":
        return 1, WHOLE
    if scales == "weight_scale" and stored.numel == 1:
        return WHOLE, WHOLE
    has_grid = scales.endswith("_inv") and len(stored.shape) > 1 and stored.shape[-2:] != (1, 1)
    if block := settings.values.get("weight_block_size", DEFAULT_BLOCK if has_grid else None):
        rows, columns = layer.sizes(block, "weight_block_size", 2)
        return rows, columns
    if layer.leaf == "gate_up_proj" and stored.shape[-2:] == (2, 1) and shape[-2] % 2 == 0:
        return shape[-2] // 2, WHOLE
    return WHOLE, WHOLE
