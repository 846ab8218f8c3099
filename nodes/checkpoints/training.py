"""The node that plans a parallel training layout."""

from __future__ import annotations

from typing import Any

from comfy_api.latest import io

from ...analysis.training.accelerators import ACCELERATORS, DEFAULT_ACCELERATOR
from ...analysis.training.job import MAX_COUNT, MAX_DEVICES, PRECISIONS, RECOMPUTE, Choices
from ...core.errors import PlanError
from ..host.feedback import node_progress, report_outputs, reported
from ..host.schema import advanced, choice, integer, text
from .links import (
    CheckpointLink,
    CheckpointType,
    LayoutType,
    inspection_schema,
)

SEARCH = "search"
# The inputs that fix a part of the layout, each with its field of `Choices` and its meaning.
FIXED = {
    "tp": ("tp", "The tensor-parallel size"),
    "pp": ("pp", "The pipeline stages"),
    "ep": ("ep", "The expert-parallel size"),
    "vpp": ("vpp", "The virtual stages on each pipeline rank"),
    "micro_batch_size": ("mbs", "Sequences per micro-batch"),
}


class PlanTraining(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inspection_schema(
            node_id="WeightsmithPlanTraining",
            display_name="Plan Training (Weightsmith)",
            description="Find the fastest tensor, pipeline and expert split that fits in memory.",
            search_aliases=["megatron", "parallel layout", "fine-tune memory", "training cost"],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="A language model. No weight is read."),
                choice("accelerator", DEFAULT_ACCELERATOR, ACCELERATORS, "What it is trained on."),
                integer("devices", 8, 1, MAX_DEVICES, "How many accelerators there are in all."),
                integer("devices_per_node", 8, 1, MAX_DEVICES, "How many share one machine."),
                text(
                    "memory_limit",
                    "",
                    "Of each device, such as 70G. Empty is the accelerator's memory.",
                ),
                integer(
                    "seq_length", 0, 0, MAX_COUNT, "In tokens. 0 is 4,096, or the model's longest."
                ),
                integer(
                    "global_batch_size", 0, 0, MAX_COUNT, "In sequences. 0 is 8 for each device."
                ),
                integer(
                    "lora_rank", 0, 0, MAX_COUNT, "Train a LoRA of this rank. 0 trains everything."
                ),
                advanced(choice("precision", "bf16", PRECISIONS, "The type of the weights.")),
                *(
                    advanced(
                        integer(name, 0, 0, MAX_DEVICES, f"{meaning}. At 0, the planner chooses.")
                    )
                    for name, (_, meaning) in FIXED.items()
                ),
                advanced(
                    choice(
                        "recompute", SEARCH, [SEARCH, *RECOMPUTE], "What is computed a second time."
                    )
                ),
            ],
            outputs=[
                *report_outputs(),
                LayoutType.Output("layout", tooltip="The fastest that fits, for Reshard."),
            ],
        )

    @classmethod
    def execute(cls, checkpoint: CheckpointLink, **widgets: Any) -> io.NodeOutput:
        from ...analysis.training.planning import plan_training
        from ...analysis.training.text import nothing_fits

        given: dict[str, Any] = {"accelerator": DEFAULT_ACCELERATOR, "precision": "bf16", **widgets}
        given |= {name: given.get(name) or None for name in ("seq_length", "global_batch_size")}
        given["memory_limit"] = given.get("memory_limit", "").strip() or None
        sizes: dict[str, Any] = {
            key: given.pop(name, 0) or None for name, (key, _) in FIXED.items()
        }
        recompute = given.pop("recompute", SEARCH)
        choices = Choices(**sizes, recompute=None if recompute == SEARCH else recompute)
        report = plan_training(checkpoint.value, choices=choices, progress=node_progress(), **given)
        # The chart still shows why nothing fits. Only a node that takes the layout fails.
        layout = report.layout_settings if report.fits else PlanError(nothing_fits(report))
        return reported(report, after=[layout], notes=checkpoint.value.notes)
