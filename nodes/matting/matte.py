"""The node that cuts out images."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import comfy.model_management as memory
import torch
from comfy_api.latest import io
from torch import Tensor

from ...matting import options
from ..host.feedback import node_progress
from ..host.matting_model import ManagedModel
from ..host.preview import matte_preview
from ..host.schema import advanced, schema
from ..host.segmenter import ManagedSegmenter, RemovalSelector
from .prompt_inputs import frames
from .report import first_warned, matte_history

if TYPE_CHECKING:
    from ...matting.select.selection import Selector

CATEGORY = "weightsmith/matting"
WORKING_BYTES_PER_PIXEL = 200  # the solver's, when a third of the image is unknown
MattingModelType = io.Custom("WEIGHTSMITH_MATTING_MODEL")
SegmenterType = io.Custom("WEIGHTSMITH_SEGMENTER")


def candidate_input(tooltip: str) -> io.Int.Input:
    return io.Int.Input("candidate", default=0, min=0, max=2, optional=True, tooltip=tooltip)


def invert_input() -> io.Boolean.Input:
    return io.Boolean.Input(
        "invert_mask",
        default=False,
        optional=True,
        tooltip="Make 0 the subject. For a file's own transparency, never for a painted mask.",
    )


class Matte(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithMatte",
            display_name="Matte (Weightsmith)",
            category=CATEGORY,
            description="Cut out the subject, from a mask, a trimap, a box and points, or nothing.",
            search_aliases=["SDMatte", "alpha matting", "remove background", "refine mask", "hair"],
            inputs=[
                io.Image.Input("image", tooltip="The photos."),
                MattingModelType.Input(
                    "model",
                    optional=True,
                    tooltip="SDMatte, for the edge. Without it, the built-in solver finds that.",
                ),
                io.Mask.Input("mask", optional=True, tooltip="A rough mask. 1 is the subject."),
                io.Mask.Input(
                    "trimap",
                    optional=True,
                    tooltip="1 is the subject, 0 the background, and any grey is unknown.",
                ),
                io.Custom("BOUNDING_BOX").Input(
                    "box",
                    optional=True,
                    extra_dict={"forceInput": True},
                    tooltip="A box around the subject. Needs a segmenter or SDMatte.",
                ),
                io.String.Input(
                    "points",
                    optional=True,
                    force_input=True,
                    tooltip='Points to keep, as [{"x": 10, "y": 20}]. Needs a segmenter or model.',
                ),
                advanced(
                    io.Combo.Input(
                        "prompt",
                        options=list(options.PROMPT_KINDS),
                        default="mask",
                        optional=True,
                        tooltip="What a mask or trimap is turned into for SDMatte.",
                    )
                ),
                advanced(
                    io.Int.Input(
                        "size",
                        default=options.DEFAULT_SIZE,
                        min=options.MIN_SIZE,
                        max=options.MAX_SIZE,
                        step=options.SIZE_STEP,
                        optional=True,
                        tooltip="The side of the square that SDMatte works at.",
                    )
                ),
                io.Boolean.Input(
                    "transparent",
                    default=False,
                    optional=True,
                    tooltip="Tell SDMatte that the subject is glass, smoke or the like.",
                ),
                advanced(
                    io.String.Input(
                        "caption",
                        default="",
                        optional=True,
                        tooltip="Words for SDMatte's subject.",
                    )
                ),
                advanced(
                    io.Boolean.Input(
                        "refine",
                        default=True,
                        optional=True,
                        tooltip="Lift SDMatte's alpha to full resolution. Off only resizes it.",
                    )
                ),
                advanced(
                    io.Int.Input(
                        "points_seed",  # the browser would change one named "seed" on every run
                        default=0,
                        min=0,
                        max=options.MAX_SEED,
                        optional=True,
                        tooltip="Places the points that are drawn from a mask.",
                    )
                ),
                invert_input(),
                advanced(
                    io.Boolean.Input(
                        "decontaminate",
                        default=True,
                        optional=True,
                        tooltip="Take the old background's colour out of hair and soft edges.",
                    )
                ),
                io.Custom(f"{SegmenterType.io_type},BACKGROUND_REMOVAL").Input(
                    "segmenter",
                    optional=True,
                    tooltip="Finds the subject: Load Segmenter, or Load Background Removal Model.",
                ),
                io.String.Input(
                    "not_points",
                    optional=True,
                    force_input=True,
                    tooltip="Points to leave out, such as negative_coords. Needs a segmenter.",
                ),
                candidate_input("What one click means: 0 the whole object, 1 and 2 the others."),
                io.Boolean.Input(
                    "fill_holes",
                    default=False,
                    optional=True,
                    tooltip="Keep all that the found subject encloses. It does not change a mask.",
                ),
                advanced(
                    io.Combo.Input(
                        "device",
                        options=["cpu", "gpu"],
                        default="cpu",
                        optional=True,
                        tooltip="Where the solver runs. The models go by their loaders' device.",
                    )
                ),
            ],
            outputs=[
                io.Mask.Output("alpha", tooltip="1 is the subject."),
                io.Image.Output("rgba", tooltip="The cut-out, ready for Save Image."),
                io.Image.Output("foreground", tooltip="The cut-out's colours, without alpha."),
            ],
            is_output_node=True,  # keeps its warnings in /history on a cached run
        )

    @classmethod
    def execute(
        cls,
        image: Tensor,
        model: ManagedModel | None = None,
        mask: Tensor | None = None,
        trimap: Tensor | None = None,
        box: Any = None,
        points: str | None = None,
        points_seed: int = 0,
        invert_mask: bool = False,
        segmenter: Any = None,
        not_points: str | None = None,
        device: str = "cpu",
        **others: Any,
    ) -> io.NodeOutput:
        from ...matting.pipeline import Matter

        settings = options.Settings(seed=points_seed, invert=invert_mask, **others)
        count, batch = frames(image, mask, trimap, box, points, not_points)
        solver_device = memory.get_torch_device() if device == "gpu" else torch.device("cpu")
        if solver_device.type != "cpu":
            memory.free_memory(WORKING_BYTES_PER_PIXEL * image[0, ..., 0].numel(), solver_device)
        selector = _load_models(model, settings.size, segmenter)
        sdmatte = model.sdmatte if model else None
        matter = Matter(sdmatte, settings, solver_device, selector)

        rgba = torch.empty(count, *image.shape[1:3], 4, device=memory.intermediate_device())
        notes = []
        for index, cutout in enumerate(matter.cut_out(batch, count, node_progress())):
            rgba[index, ..., :3], rgba[index, ..., 3] = cutout.foreground, cutout.alpha
            notes.append(cutout.notes)
        ui = matte_history(notes, sdmatte) | matte_preview(image, rgba, first_warned(notes))
        return io.NodeOutput(rgba[..., 3].contiguous(), rgba, rgba[..., :3].contiguous(), ui=ui)


def _load_models(model: ManagedModel | None, size: int, segmenter: Any) -> Selector | None:
    """Load ours in one call, so that neither pushes the other off the GPU. Return the selector."""
    needs = [(model.patcher, model.sdmatte.working_bytes(size))] if model else []
    if isinstance(segmenter, ManagedSegmenter):
        needs.append((segmenter.patcher, segmenter.segmenter.working_bytes))
    if needs:
        patchers, working_bytes = zip(*needs, strict=True)
        # Plain torch layers cannot be loaded in part.
        memory.load_models_gpu([*patchers], max(working_bytes), force_full_load=True)
    if isinstance(segmenter, ManagedSegmenter):
        return segmenter.segmenter
    return segmenter and RemovalSelector(segmenter, partial(_load_models, model, size, None))
