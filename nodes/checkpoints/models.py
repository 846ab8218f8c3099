"""Nodes that make ComfyUI's MODEL and CLIP from checkpoints, with no file in between."""

from __future__ import annotations

from typing import Any

import torch
from comfy_api.latest import io

from ...core.errors import WeightsmithError
from ...core.text import quoted
from ..host.building import build_clip, build_model
from ..host.feedback import history_of, node_progress
from ..host.schema import choice
from ..host.text_encoders import CLIP_TYPES, DEFAULT_TYPE, text_encoders
from .links import CheckpointLink, CheckpointType, checkpoint_schema

WEIGHT_DTYPES: dict[str, dict[str, Any]] = {
    "default": {},
    "fp8_e4m3fn": {"dtype": torch.float8_e4m3fn},
    "fp8_e4m3fn_fast": {"dtype": torch.float8_e4m3fn, "fp8_optimizations": True},
    "fp8_e5m2": {"dtype": torch.float8_e5m2},
}
OTHERS = {
    "checkpoint_2": "A second encoder, as for SDXL or Flux.",
    "checkpoint_3": "A third encoder, for SD3 or HiDream.",
    "checkpoint_4": "A fourth encoder, for HiDream.",
}


class ToModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithToModel",
            display_name="To Model (Weightsmith)",
            description="Make a diffusion model from a checkpoint, or say what does not fit.",
            search_aliases=["load diffusion model", "GGUF UNet loader", "quantized model"],
            inputs=[
                CheckpointType.Input(
                    "checkpoint",
                    tooltip="A diffusion model, alone or with its VAE and text encoders. "
                    "Quantized weights stay at their packed size.",
                ),
                choice(
                    "weight_dtype",
                    "default",
                    WEIGHT_DTYPES,
                    "How plain weights are held in memory, as in Load Diffusion Model. "
                    "Packed layers stay as they are.",
                ),
            ],
            outputs=[io.Model.Output("model", tooltip="For a sampler.")],
        )

    @classmethod
    def execute(cls, checkpoint: CheckpointLink, weight_dtype: str = "default") -> io.NodeOutput:
        options = _chosen(WEIGHT_DTYPES, weight_dtype)
        model, report = build_model(checkpoint.value, options, node_progress())
        return io.NodeOutput(model, ui=history_of(report, checkpoint.value.notes))


class ToClip(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithToClip",
            display_name="To Clip (Weightsmith)",
            description="Make a CLIP from one to four text encoders, or say what does not fit.",
            search_aliases=["load CLIP", "text encoder", "GGUF CLIP loader", "T5"],
            inputs=[
                CheckpointType.Input(
                    "checkpoint",
                    tooltip="A text encoder. Quantized weights stay at their packed size.",
                ),
                io.Combo.Input(
                    "type",
                    options=sorted(CLIP_TYPES),
                    default=DEFAULT_TYPE,
                    tooltip="The model that the text is for, as in ComfyUI's CLIP loaders.",
                ),
                *(CheckpointType.Input(n, optional=True, tooltip=tip) for n, tip in OTHERS.items()),
            ],
            outputs=[io.Clip.Output("clip", tooltip="For CLIP Text Encode.")],
        )

    @classmethod
    def execute(
        cls, checkpoint: CheckpointLink, type: str, **others: CheckpointLink
    ) -> io.NodeOutput:
        given = [checkpoint, *(others[name] for name in sorted(others))]
        encoders = text_encoders([link.value for link in given], type)
        clip, report = build_clip(encoders, _chosen(CLIP_TYPES, type), node_progress())
        notes = [note for link in given for note in link.value.notes]
        return io.NodeOutput(clip, ui=history_of(report, notes))


def _chosen(options: dict[str, Any], name: str) -> Any:
    if name not in options:
        raise WeightsmithError(f"{quoted(name)} is not an option.", f"Use {', '.join(options)}.")
    return options[name]
