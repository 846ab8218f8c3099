"""The nodes that apply a LoRA to a loaded model, and merge it into a checkpoint."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import folder_paths
from comfy_api.latest import io

from ...core.errors import WeightsmithError
from ...core.text import quoted
from ...formats.lora.reading import open_lora
from ..host import folders
from ..host.feedback import history_of
from ..host.schema import advanced, switch
from .links import CheckpointLink, CheckpointType, changed, changed_outputs, checkpoint_schema

FURTHER_LORAS = (2, 3)


def _strength(name: str, tooltip: str) -> io.Input:
    limits = {"min": -100.0, "max": 100.0, "step": 0.01}
    return io.Float.Input(name, default=1.0, optional=True, tooltip=tooltip, **limits)


def _partial() -> io.Input:
    return advanced(switch("partial", False, "Use the layers that fit, even if others do not."))


def _find_lora(name: str | None) -> Path | None:
    roots = [("", Path(folder)) for folder in folder_paths.get_folder_paths("loras")]
    return folders.find_weights(roots, (name or "").replace("\\", "/"))


class LoadLora(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithLoadLora",
            display_name="Load LoRA (Weightsmith)",
            description="Apply a LoRA under any trainer's names, and see which layers took effect.",
            search_aliases=["lora loader", "lora key not loaded", "trigger words", "lycoris"],
            inputs=[
                io.Model.Input("model", tooltip="The diffusion model."),
                io.Clip.Input("clip", optional=True, tooltip="For a LoRA that also changes it."),
                io.Combo.Input(
                    "lora_name",
                    options=folder_paths.get_filename_list("loras"),
                    tooltip="A file in ComfyUI's loras folder.",
                ),
                _strength("strength_model", "How strongly the model changes. It may be negative."),
                _strength("strength_clip", "How strongly CLIP changes. It may be negative."),
                _partial(),
            ],
            outputs=[
                io.Model.Output("model", tooltip="The model with the LoRA."),
                io.Clip.Output("clip", tooltip="CLIP with the LoRA, if one is connected."),
                io.String.Output("trigger_words", tooltip="From the file, with commas; or empty."),
                io.String.Output("report", tooltip="Which layers took effect, and which did not."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, lora_name: str | None = None, **_: object) -> str:
        path = _find_lora(lora_name)
        config = path and path.with_name("adapter_config.json")
        return folders.fingerprint(path, config if config and config.is_file() else None)

    @classmethod
    def execute(
        cls,
        model: Any,
        lora_name: str,
        clip: Any = None,
        strength_model: float = 1.0,
        strength_clip: float = 1.0,
        partial: bool = False,
    ) -> io.NodeOutput:
        from ..host.lora_patches import with_lora

        if (path := _find_lora(lora_name)) is None:
            raise WeightsmithError(
                f"{quoted(lora_name)} is not in ComfyUI's loras folder.", "Put it there."
            )
        strengths = strength_model, strength_clip
        model, clip, report = with_lora(model, clip, open_lora(path), strengths, partial)
        triggers = ", ".join(report.lora.trigger_words)
        return io.NodeOutput(model, clip, triggers, str(report), ui=history_of(report))


class MergeLora(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        further = [
            option
            for number in FURTHER_LORAS
            for option in (
                CheckpointType.Input(f"lora_{number}", optional=True, tooltip="A further LoRA."),
                _strength(f"strength_{number}", f"How strongly lora_{number} is merged."),
            )
        ]
        return checkpoint_schema(
            node_id="WeightsmithMergeLora",
            display_name="Merge LoRA (Weightsmith)",
            description="Build LoRAs into the model that they were trained on.",
            search_aliases=["bake lora", "fuse lora", "peft", "adapter", "lycoris"],
            inputs=[
                CheckpointType.Input("base", tooltip="The base model, plain or quantized."),
                CheckpointType.Input("lora", tooltip="A LoRA's file, or a folder from PEFT."),
                _strength("strength", "How strongly lora is merged. It may be negative."),
                *further,
                _partial(),
            ],
            outputs=changed_outputs(
                "Weights are merged when read.", "What was merged, replaced and added."
            ),
        )

    @classmethod
    def execute(
        cls,
        base: CheckpointLink,
        lora: CheckpointLink,
        strength: float = 1.0,
        partial: bool = False,
        **further: Any,
    ) -> io.NodeOutput:
        from ...convert.merge.lora import merge_lora

        more = [
            (link.value, further.get(f"strength_{number}", 1.0))
            for number in FURTHER_LORAS
            if (link := further.get(f"lora_{number}"))
        ]
        noted = base.value.noting(*lora.value.notes)
        return changed(
            *merge_lora(noted, lora.value, strength=strength, more=more, partial=partial)
        )
