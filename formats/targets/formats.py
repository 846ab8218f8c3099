"""The quantized formats that can be written: their schemes, tensors and configs."""

from __future__ import annotations

import json
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.dtypes import DTYPES, DType
from ...core.scheme import INT8_ROWS, MXFP8, NVFP4, WHOLE, Scheme
from ...core.tensor_info import TensorInfo
from ..dialects.comfy import MARKER, swizzled
from ..dialects.layer import ceil_div, grid_shapes

MAX_GROUP_SIZE = 4_096  # short blocks are padded to it while they are rounded
E4M3, FLOAT32 = DTYPES["float8_e4m3fn"], DTYPES["float32"]
UINT8, INT32, INT64 = DTYPES["uint8"], DTYPES["int32"], DTYPES["int64"]


@dataclass(frozen=True)
class Output:
    """One stored tensor of a quantized weight: one of its parts, or a constant."""

    name: str
    info: TensorInfo
    content: str | bytes
    """A part's role, as `core.scheme` lists them, or the bytes themselves."""


class Format(ABC):
    method = ""
    """The `quant_method` by which transformers knows it, if it does."""
    group_sizes: tuple[int, ...] = ()
    """The sizes to choose from, largest first. With none, the format has no groups."""
    needs_whole_groups = False
    takes_fused_experts = False

    @abstractmethod
    def scheme(self, group_size: int) -> Scheme: ...

    @abstractmethod
    def outputs(self, name: str, info: TensorInfo, scheme: Scheme) -> list[Output]: ...

    def config(self, scheme: Scheme, ignore: Sequence[str]) -> dict[str, Any] | None:
        """Return the `quantization_config`, if the format has one."""
        return None


@dataclass
class Comfy(Format):
    """One of ComfyUI's own formats, with a marker for each layer. Its dialect has the layouts."""

    name: str
    """What the marker calls it."""
    layout: Scheme
    codes: DType
    scales: DType

    @property
    def changes_shapes(self) -> bool:
        return self.layout.bits < 8

    def scheme(self, group_size: int) -> Scheme:
        return self.layout

    def outputs(self, name: str, info: TensorInfo, scheme: Scheme) -> list[Output]:
        (rows, columns), marker = info.shape, json.dumps({"format": self.name}).encode()
        if scheme.scale_layout == "swizzled":
            grid = swizzled(info.shape, scheme.group[1])
        else:
            grid = (rows, 1) if scheme.group[0] else ()
        factor = Output(f"{name}_scale_2", TensorInfo(FLOAT32, ()), "factor")
        return [
            Output(name, TensorInfo(self.codes, (rows, columns * scheme.bits // 8)), "codes"),
            Output(f"{name}_scale", TensorInfo(self.scales, grid), "scales"),
            *([factor] if scheme == NVFP4 else []),
            Output(name.removesuffix("weight") + MARKER, TensorInfo(UINT8, (len(marker),)), marker),
        ]


class BlockFP8(Format):
    """Fine-grained FP8, as DeepSeek-V3 has it: a float32 scale per square block."""

    method = "fp8"
    group_sizes = (128, 64, 32, 16)
    takes_fused_experts = True

    def scheme(self, group_size: int) -> Scheme:
        return Scheme("e4m3", 8, group=(group_size, group_size))

    def outputs(self, name: str, info: TensorInfo, scheme: Scheme) -> list[Output]:
        grid = grid_shapes(info.shape, scheme.group)[0]
        return [
            Output(name, TensorInfo(E4M3, info.shape), "codes"),
            Output(f"{name}_scale_inv", TensorInfo(FLOAT32, grid), "scales"),
        ]

    def config(self, scheme: Scheme, ignore: Sequence[str]) -> dict[str, Any]:
        return {
            "quant_method": self.method,
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": list(scheme.group),
            # Exact names for vLLM; transformers takes every entry for a pattern as well.
            "modules_to_not_convert": [pattern.removeprefix("re:") for pattern in ignore],
        }


@dataclass
class PackedIntegers(Format):
    """compressed-tensors' `pack-quantized`, symmetric, with scales in the weight's own dtype."""

    bits: int
    group_sizes: tuple[int, ...]
    method = "compressed-tensors"
    needs_whole_groups = True

    def scheme(self, group_size: int) -> Scheme:
        return Scheme("unsigned", self.bits, group=(1, group_size), bias=1 << self.bits - 1)

    def outputs(self, name: str, info: TensorInfo, scheme: Scheme) -> list[Output]:
        (rows, columns), grid = info.shape, grid_shapes(info.shape, scheme.group)[0]
        packed = TensorInfo(INT32, (rows, ceil_div(columns * self.bits, 32)))
        return [
            Output(f"{name}_packed", packed, "codes"),
            Output(f"{name}_scale", TensorInfo(info.dtype, grid), "scales"),
            Output(f"{name}_shape", TensorInfo(INT64, (2,)), struct.pack("<2q", rows, columns)),
        ]

    def config(self, scheme: Scheme, ignore: Sequence[str]) -> dict[str, Any]:
        weights = {
            "type": "int",
            "num_bits": self.bits,
            "symmetric": True,
            "dynamic": False,
            "strategy": "channel" if scheme.group[1] == WHOLE else "group",
            "group_size": scheme.group[1] or None,
        }
        group = {"targets": ["Linear"], "format": "pack-quantized", "weights": weights}
        return {
            "quant_method": self.method,
            "format": "pack-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": group},
            "ignore": list(ignore),
        }


FORMATS: dict[str, Format] = {
    "comfy-fp8": Comfy(E4M3.name, Scheme("e4m3", 8), E4M3, FLOAT32),
    "block-fp8": BlockFP8(),
    "ct-int8": PackedIntegers(8, (WHOLE,)),
    "ct-int4": PackedIntegers(4, (128, 64, 32, 16)),
    "comfy-int8": Comfy("int8_tensorwise", INT8_ROWS, DTYPES["int8"], FLOAT32),
    "comfy-mxfp8": Comfy("mxfp8", MXFP8, E4M3, UINT8),
    "comfy-nvfp4": Comfy("nvfp4", NVFP4, UINT8, E4M3),
}
