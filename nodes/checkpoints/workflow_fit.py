"""The node that says whether a whole diffusion workflow fits, before anything is loaded."""

from __future__ import annotations

from comfy_api.latest import io

from ...analysis.workflow.report import Picture
from ...core.errors import WeightsmithError
from ...core.sizes import MIB, parse_size
from ...core.text import quoted
from ..host.feedback import report_outputs, reported
from ..host.schema import advanced, choice, integer, text
from .links import CheckpointLink, CheckpointType, inspection_schema
from .models import WEIGHT_DTYPES

MAX_SIDE = MAX_FRAMES = 16_384  # as on ComfyUI's empty latents
MAX_BATCH = 4_096
ENCODERS = {
    "text_encoder": "Leave it out for a checkpoint that has its own.",
    "text_encoder_2": "A second encoder, as for SDXL or Flux.",
    "text_encoder_3": "A third encoder, for SD3 or HiDream.",
    "text_encoder_4": "A fourth encoder, for HiDream.",
}
OTHERS = {
    **ENCODERS,
    "vae": "Leave it out for a checkpoint that has its own.",
    "second_model": "A diffusion model that samples afterwards, such as Wan 2.2's low-noise one.",
}


class FitWorkflow(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inspection_schema(
            node_id="WeightsmithFitWorkflow",
            display_name="Fit Workflow (Weightsmith)",
            description="Say whether an image or video workflow stays on the card, stage by stage.",
            search_aliases=["VRAM calculator", "will it fit", "out of memory", "which quant"],
            inputs=[
                CheckpointType.Input(
                    "diffusion_model", tooltip="Alone or all-in-one. No weight is read."
                ),
                *(CheckpointType.Input(n, optional=True, tooltip=tip) for n, tip in OTHERS.items()),
                integer("width", 1024, 16, MAX_SIDE, "In pixels.", step=8),
                integer("height", 1024, 16, MAX_SIDE, "In pixels.", step=8),
                integer("frames", 1, 1, MAX_FRAMES, "The length of a video, or 1 for an image."),
                integer("batch", 1, 1, MAX_BATCH, "How many images or videos are made at once."),
                text("vram", "", "The card's memory, such as 12G. Leave empty for this card's."),
                text("ram", "", "Such as 32G. Leave empty for this machine's."),
                advanced(
                    choice("weight_dtype", "default", WEIGHT_DTYPES, "As in Load Diffusion Model.")
                ),
            ],
            outputs=[
                *report_outputs(),
                io.Boolean.Output("stays_on_card", tooltip="Whether every stage does."),
            ],
        )

    @classmethod
    def execute(
        cls,
        diffusion_model: CheckpointLink,
        *,
        width: int = 1024,
        height: int = 1024,
        frames: int = 1,
        batch: int = 1,
        vram: str = "",
        ram: str = "",
        weight_dtype: str = "default",
        **links: CheckpointLink,
    ) -> io.NodeOutput:
        from ..host.unloaded.workflow_fit import Workflow, fit_workflow

        given = {name: link.value for name, link in links.items()}
        second = [given["second_model"]] if "second_model" in given else []
        workflow = Workflow(
            [diffusion_model.value, *second],
            [given[name] for name in ENCODERS if name in given],
            given.get("vae"),
            WEIGHT_DTYPES[weight_dtype].get("dtype"),
        )
        picture = Picture(width, height, frames, batch)
        report = fit_workflow(workflow, picture, _memory(vram), _memory(ram))
        return reported(report, after=[report.stays_on_card])


def _memory(size: str) -> int | None:
    nbytes = parse_size(size) if size.strip() else None
    if nbytes and nbytes < MIB:
        raise WeightsmithError(f"The memory {quoted(size)} lacks its unit.", "Write it like 24G.")
    return nbytes
