"""The list of nodes that ComfyUI is given."""

from __future__ import annotations

from comfy_api.latest import ComfyExtension, io

from .checkpoints.compare import Compare
from .checkpoints.files import AdaptKeys, OpenCheckpoint, SaveCheckpoint
from .checkpoints.inspection import Fit, Inspect, MemoryReport
from .checkpoints.lora import LoadLora, MergeLora
from .checkpoints.models import ToClip, ToModel
from .checkpoints.quantization import Dequantize, Quantize
from .checkpoints.reshard import Reshard
from .checkpoints.training import PlanTraining
from .checkpoints.workflow_fit import FitWorkflow
from .compat.first_version import OLDER_STAND_INS
from .compat.replacements import register_replacements
from .compat.stand_ins import STAND_INS
from .host.errors import explaining_errors
from .host.folders import register_matting_folders
from .matting.cleaning import CleanMatte
from .matting.compositing import Composite, Trimap
from .matting.loaders import LoadMattingModel, LoadSegmenter
from .matting.matte import Matte
from .matting.prompt_editor import PromptEditor
from .posted import watch_posted_workflows
from .routes import add_routes


class WeightsmithExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_matting_folders()
        add_routes()
        watch_posted_workflows()
        await register_replacements()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        nodes = [
            LoadSegmenter,
            LoadMattingModel,
            Matte,
            PromptEditor,
            Trimap,
            CleanMatte,
            Composite,
            OpenCheckpoint,
            AdaptKeys,
            LoadLora,
            MergeLora,
            SaveCheckpoint,
            Reshard,
            Dequantize,
            Quantize,
            ToModel,
            ToClip,
            Inspect,
            Compare,
            Fit,
            FitWorkflow,
            PlanTraining,
            MemoryReport,
            *STAND_INS,
            *OLDER_STAND_INS,
        ]
        return [explaining_errors(node) for node in nodes]
