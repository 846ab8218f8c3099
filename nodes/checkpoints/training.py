"""The node that plans a parallel training layout."""

from __future__ import annotations

from comfy_api.latest import io

from ...analysis.training.accelerators import ACCELERATORS, DEFAULT_ACCELERATOR
from ...analysis.training.job import MAX_COUNT, MAX_DEVICES, PRECISIONS, RECOMPUTE, Choices
from ...core.errors import PlanError
from ..host.feedback import node_progress, report_outputs, reported
from ..host.schema import advanced, choice, integer, schema, text
from .inspection import CATEGORY
from .links import CheckpointLink, CheckpointType, LayoutType

SEARCH = "search"


class PlanTraining(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        fixed = {
            "tp": "The tensor-parallel size",
            "pp": "The pipeline stages",
            "ep": "The expert-parallel size",
            "vpp": "The virtual stages on each pipeline rank",
            "micro_batch_size": "Sequences per micro-batch",
        }
        return schema(
            node_id="WeightsmithPlanTraining",
            display_name="Plan Training (Weightsmith)",
            category=CATEGORY,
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
                    for name, meaning in fixed.items()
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
            is_output_node=True,
        )

    @classmethod
    def execute(
        cls,
        checkpoint: CheckpointLink,
        accelerator: str = DEFAULT_ACCELERATOR,
        devices: int = 8,
        devices_per_node: int = 8,
        memory_limit: str = "",
        seq_length: int = 0,
        global_batch_size: int = 0,
        lora_rank: int = 0,
        precision: str = "bf16",
        tp: int = 0,
        pp: int = 0,
        ep: int = 0,
        vpp: int = 0,
        micro_batch_size: int = 0,
        recompute: str = SEARCH,
    ) -> io.NodeOutput:
        from ...analysis.training.planning import plan_training
        from ...analysis.training.text import nothing_fits

        report = plan_training(
            checkpoint.value,
            accelerator=accelerator,
            devices=devices,
            devices_per_node=devices_per_node,
            memory_limit=memory_limit.strip() or None,
            seq_length=seq_length or None,
            global_batch_size=global_batch_size or None,
            lora_rank=lora_rank,
            precision=precision,
            choices=Choices(
                tp=tp or None,
                pp=pp or None,
                ep=ep or None,
                vpp=vpp or None,
                mbs=micro_batch_size or None,
                recompute=None if recompute == SEARCH else recompute,
            ),
            progress=node_progress(),
        )
        # The chart still shows why nothing fits. Only a node that takes the layout fails.
        layout = report.layout_settings if report.fits else PlanError(nothing_fits(report))
        return reported(report, after=[layout])
