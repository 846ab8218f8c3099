"""NVIDIA ModelOpt.

FP8    weight E4M3 [N, K] and one weight_scale
NVFP4  weight uint8 [N, K/2], low nibble first; weight_scale E4M3 [N, K/16], row by row;
       one weight_scale_2, which is multiplied

The fused experts of Llama 4 and gpt-oss are [E, K, N], and their NVFP4 is packed and grouped
down the columns: [E, K/2, N] and [E, K/16, N].
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...core.scheme import WHOLE, Scheme
from ...core.tensor_info import Shape
from ...loaders.checkpoint import Checkpoint
from .layer import E4M3_BYTES, FP8, Layer, QuantizedWeight, fp8_scheme, unsupported, widened
from .settings import Settings

DIALECT = "ModelOpt"


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    algorithm = str(settings.get("quant_algo", default="")).upper()
    if algorithm not in ("FP8", "NVFP4", ""):  # with none, only the KV cache is quantized
        raise unsupported(checkpoint, f"{DIALECT} {algorithm}")
    for name in checkpoint:
        layer = Layer.of_weight(checkpoint, DIALECT, name)
        # Fused experts have a name of their own, and put it in front of their scales' names.
        prefix = "" if layer.leaf == "weight" else f"{layer.leaf}_"
        if not algorithm or not layer.has(f"{prefix}weight_scale"):
            continue
        scales = f"{prefix}weight_scale"
        layout = _fp8(layer, scales) if algorithm == "FP8" else _nvfp4(layer, scales, settings)
        yield layer.found(*layout, f"{prefix}input_scale")


def _fp8(layer: Layer, scales: str) -> tuple[Shape, Scheme]:
    shape = layer.take_codes(layer.leaf, FP8)
    layer.take_scales(scales, shape, (WHOLE, WHOLE))
    return shape, fp8_scheme(layer.info(layer.leaf))


def _nvfp4(layer: Layer, scales: str, settings: Settings) -> tuple[Shape, Scheme]:
    stored = layer.take_codes(layer.leaf, ("uint8",))
    size = layer.size(settings.get("group_size", default=16), "group_size")
    scheme = Scheme("e2m1", 4, group=(1, size), scale_type="e4m3")
    if len(stored) == 3 and layer.info(scales).shape[-1:] == stored[-1:]:
        shape: Shape = stored[0], 2 * stored[1], stored[2]
        layer.take_scales(scales, shape, (size, 1), E4M3_BYTES)
        scheme = replace(scheme, packing="columns", scale_layout="columns", transposed=True)
    else:
        shape = widened(stored, 2)
        layer.take_scales(scales, shape, scheme.group, E4M3_BYTES)
    layer.take_factor("factor", f"{scales}_2", shape)
    return shape, scheme
