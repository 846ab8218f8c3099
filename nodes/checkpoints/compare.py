"""The node that compares two checkpoints, or searches one for NaN and infinity."""

from __future__ import annotations

from comfy_api.latest import io

from ..host.feedback import node_progress, report_outputs, reported
from ..host.shapes import with_network_shapes
from .links import CheckpointLink, CheckpointType, inspection_schema


class Compare(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inspection_schema(
            node_id="WeightsmithCompare",
            display_name="Compare (Weightsmith)",
            description="Say how two checkpoints differ, or where one holds NaN or infinity.",
            search_aliases=["diff models", "same model", "find NaN", "quantization error"],
            inputs=[
                CheckpointType.Input("a", tooltip="The original. Errors are relative to it."),
                CheckpointType.Input(
                    "b",
                    optional=True,
                    tooltip="In any format. Without it, a is searched for NaN and infinity.",
                ),
            ],
            outputs=[
                *report_outputs(),
                io.String.Output("verdict", tooltip="One word, such as identical or fine-tune."),
            ],
        )

    @classmethod
    def execute(cls, a: CheckpointLink, b: CheckpointLink | None = None) -> io.NodeOutput:
        from ...convert.compare.job import compare

        checkpoints = [with_network_shapes(link.value) for link in (a, b) if link]
        report = compare(*checkpoints, progress=node_progress())
        return reported(report, after=[report.verdict])
