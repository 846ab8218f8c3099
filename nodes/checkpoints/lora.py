"""The node that merges a LoRA into a checkpoint."""

from __future__ import annotations

from comfy_api.latest import io

from .links import CheckpointLink, CheckpointType, changed, changed_outputs, checkpoint_schema


class MergeLora(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithMergeLora",
            display_name="Merge LoRA (Weightsmith)",
            description="Merge a PEFT adapter into the model that it was trained on.",
            search_aliases=["bake lora", "fuse lora", "peft", "adapter"],
            inputs=[
                CheckpointType.Input("base", tooltip="The base model, plain or quantized."),
                CheckpointType.Input(
                    "lora", tooltip="The adapter's weights, with adapter_config.json beside them."
                ),
            ],
            outputs=changed_outputs(
                "Weights are merged when read.", "What was merged, replaced and added."
            ),
        )

    @classmethod
    def execute(cls, base: CheckpointLink, lora: CheckpointLink) -> io.NodeOutput:
        from ...convert.merge.lora import merge_lora

        return changed(*merge_lora(base.value.noting(*lora.value.notes), lora.value))
