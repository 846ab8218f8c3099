"""The list of nodes that ComfyUI is given."""

from __future__ import annotations

from comfy_api.latest import ComfyExtension, io

from .checkpoints import AdaptKeys, OpenCheckpoint, SaveCheckpoint
from .folders import register_matting_folders
from .inspection import Fit, Inspect, MemoryReport
from .matting import LoadMattingModel, Matte
from .models import ToClip, ToModel
from .quantization import Dequantize, Quantize


class WeightsmithExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_matting_folders()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [
            LoadMattingModel,
            Matte,
            OpenCheckpoint,
            AdaptKeys,
            SaveCheckpoint,
            Dequantize,
            Quantize,
            ToModel,
            ToClip,
            Inspect,
            Fit,
            MemoryReport,
        ]
