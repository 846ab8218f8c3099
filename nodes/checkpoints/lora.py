"""The node that merges a LoRA into a checkpoint."""

from __future__ import annotations

from comfy_api.latest import io

from ..host.feedback import checkpoint_and_report
from ..host.schema import schema
from .files import CATEGORY
from .links import CheckpointLink, CheckpointType


class MergeLora(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithMergeLora",
            display_name="Merge LoRA (Weightsmith)",
            category=CATEGORY,
            description="Merge a PEFT adapter into the model that it was trained on.",
            search_aliases=["bake lora", "fuse lora", "peft", "adapter"],
            inputs=[
                CheckpointType.Input("base", tooltip="The base model, plain or quantized."),
                CheckpointType.Input(
                    "lora", tooltip="The adapter's weights, with adapter_config.json beside them."
                ),
            ],
            outputs=[
                CheckpointType.Output("checkpoint", tooltip="Weights are merged when read."),
                io.String.Output("report", tooltip="What was merged, replaced and added."),
            ],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, base: CheckpointLink, lora: CheckpointLink) -> io.NodeOutput:
        from ...convert.merge.lora import merge_lora

        merged, report = merge_lora(base.value, lora.value)
        return checkpoint_and_report(merged, report)
