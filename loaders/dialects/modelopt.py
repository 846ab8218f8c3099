"""NVIDIA ModelOpt.

FP8    weight E4M3 [N, K] and one weight_scale
NVFP4  weight uint8 [N, K/2], low nibble first; weight_scale E4M3 [N, K/16], row by row;
       one weight_scale_2, which is multiplied
"""

from __future__ import annotations

from collections.abc import Iterator

from ...core.scheme import WHOLE, Scheme
from ..checkpoint import Checkpoint
from .layer import E4M3_BYTES, FP8, Layer, QuantizedWeight, fp8_scheme, not_served, widened
from .settings import Settings

DIALECT = "ModelOpt"


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    algorithm = str(settings.get("quant_algo", default="")).upper()
    if algorithm not in ("FP8", "NVFP4", ""):  # with none, only the KV cache is quantized
        raise not_served(checkpoint, f"{DIALECT} {algorithm}")
    for name in checkpoint:
        layer = Layer.of_weight(checkpoint, DIALECT, name)
        # Fused experts have a name of their own, and put it in front of their scales' names.
        prefix = "" if layer.leaf == "weight" else f"{layer.leaf}_"
        if not algorithm or not layer.has(f"{prefix}weight_scale"):
            continue
        if algorithm == "FP8":
            shape, scheme = layer.take_codes(layer.leaf, FP8), fp8_scheme(layer.info(layer.leaf))
            layer.take_scales(f"{prefix}weight_scale", shape, (WHOLE, WHOLE))
        else:
            shape = widened(layer.take_codes(layer.leaf, ("uint8",)), 2)
            group = 1, layer.size(settings.get("group_size", default=16), "group_size")
            scheme = Scheme("e2m1", 4, group=group, scale_type="e4m3")
            layer.take_scales(f"{prefix}weight_scale", shape, group, E4M3_BYTES)
            layer.take_factor("factor", f"{prefix}weight_scale_2", shape)
        yield layer.found(shape, scheme, f"{prefix}input_scale")
