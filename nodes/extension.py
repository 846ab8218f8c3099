"""The list of nodes that ComfyUI is given."""

from __future__ import annotations

from comfy_api.latest import ComfyExtension, io

from .checkpoints import AdaptKeys, OpenCheckpoint, SaveCheckpoint
from .compositing import Composite, Trimap
from .folders import register_matting_folders
from .inspection import Fit, Inspect, MemoryReport
from .lora import MergeLora
from .matting import Matte
from .matting_loaders import LoadMattingModel, LoadSegmenter
from .models import ToClip, ToModel
from .older_stand_ins import OLDER_STAND_INS
from .posted import watch_posted_workflows
from .prompt_editor import PromptEditor
from .quantization import Dequantize, Quantize
from .replacements import register_replacements
from .reshard import Reshard
from .routes import add_routes
from .stand_ins import STAND_INS
from .training import PlanTraining


class WeightsmithExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_matting_folders()
        add_routes()
        watch_posted_workflows()
        await register_replacements()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [
            LoadSegmenter,
            LoadMattingModel,
            Matte,
            PromptEditor,
            Trimap,
            Composite,
            OpenCheckpoint,
            AdaptKeys,
            MergeLora,
            SaveCheckpoint,
            Reshard,
            Dequantize,
            Quantize,
            ToModel,
            ToClip,
            Inspect,
            Fit,
            PlanTraining,
            MemoryReport,
            *STAND_INS,
            *OLDER_STAND_INS,
        ]
