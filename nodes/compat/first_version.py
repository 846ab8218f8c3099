"""Stand-ins for the first ComfyUI-SDMatte, in which a loader fed SDMatteApply.

That SDMatteApply has the id of the later one, and is told apart by its `sdmatte_model` input.
web/older_workflows.js does the same for the canvas.
"""

from __future__ import annotations

from pathlib import Path, PureWindowsPath
from typing import Any

import folder_paths
from comfy_api.latest import io

from ..host.folders import find_weights
from ..matting.model_kinds import MATTING_MODELS
from .stand_ins import SDMatteApply, StandIn, file_input, file_named

WeightsType = io.Custom("SDMATTE_MODEL")


class SDMatteModelLoader(StandIn):
    OLD_ID = "SDMatteModelLoader"

    @classmethod
    def define_schema(cls) -> io.Schema:
        file = file_input("In models/checkpoints or models/SDMatte.")
        return cls.schema_of([file], [WeightsType.Output("SDMATTE_MODEL")])

    @classmethod
    def fingerprint_inputs(cls, ckpt_name: str | None) -> str:
        return repr(_find(ckpt_name or ""))

    @classmethod
    def execute(cls, ckpt_name: str) -> io.NodeOutput:
        """Give only the path. The next node knows the device to load it on."""
        return io.NodeOutput(_find(ckpt_name) or MATTING_MODELS.path_of(ckpt_name))


class SDMatteApplyWithLoader(SDMatteApply):
    @classmethod
    def own_id(cls) -> str:
        return "WeightsmithForSDMatteApplyWithLoader"

    @classmethod
    def define_schema(cls) -> io.Schema:
        later = super().define_schema()
        later.inputs[0] = WeightsType.Input("sdmatte_model", tooltip="From SDMatteModelLoader.")
        for option in later.inputs:
            option.optional |= option.id == "output_mode"  # the very first had none
        return later

    @classmethod
    def weights(cls, old: dict[str, Any]) -> Path:
        return Path(old["sdmatte_model"])


OLDER_STAND_INS = (SDMatteModelLoader, SDMatteApplyWithLoader)


def _find(name: str) -> Path | None:
    """Look where that pack did, and then for the same model where Download puts it."""
    checkpoints = [("", Path(folder)) for folder in folder_paths.get_folder_paths("checkpoints")]
    found = find_weights(checkpoints, name) or MATTING_MODELS.find(name)
    return found or MATTING_MODELS.find(file_named(PureWindowsPath(name).stem))
