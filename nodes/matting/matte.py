"""The node that cuts out images."""

from __future__ import annotations

from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

import comfy.model_management as memory
import torch
from comfy_api.latest import io
from torch import Tensor

from ...matting import options
from ..host import devices
from ..host.feedback import node_progress
from ..host.matting_model import ManagedModel
from ..host.preview import matte_preview
from ..host.schema import advanced, choice, integer, schema, switch, text
from ..host.segmenter import ManagedSegmenter, RemovalSelector, SegmenterRun
from .batches import image_batch, mask_batch
from .prompt_inputs import frames
from .report import first_warned, matte_history

if TYPE_CHECKING:
    from ...matting.select.selection import Selector

CATEGORY = "weightsmith/matting"
WORKING_BYTES_PER_PIXEL = 200  # the solver's, when a third of the image is unknown
MattingModelType = io.Custom("WEIGHTSMITH_MATTING_MODEL")
SegmenterType = io.Custom("WEIGHTSMITH_SEGMENTER")


def candidate_input(tooltip: str) -> io.Input:
    return integer("candidate", 0, 0, 2, tooltip)


def invert_input() -> io.Input:
    return switch(
        "invert_mask",
        False,
        "Turn on if the mask is a file's own transparency. Leave off for a painted mask.",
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
                    tooltip="SDMatte. Without it, the built-in solver finds the edge.",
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
                    choice(
                        "prompt",
                        "mask",
                        options.PROMPT_KINDS,
                        "What a mask or trimap is turned into for SDMatte.",
                    )
                ),
                advanced(
                    integer(
                        "size",
                        options.DEFAULT_SIZE,
                        options.MIN_SIZE,
                        options.MAX_SIZE,
                        "The side of the square that SDMatte works at.",
                        step=options.SIZE_STEP,
                    )
                ),
                switch(
                    "transparent",
                    False,
                    "Tell SDMatte that the subject is glass, smoke or the like.",
                ),
                advanced(text("caption", "", "Describe the subject for SDMatte.")),
                advanced(
                    switch(
                        "refine", True, "Sharpen SDMatte's alpha at the photo's full resolution."
                    )
                ),
                advanced(
                    # The browser would change an input named "seed" on every run.
                    integer(
                        "points_seed",
                        0,
                        0,
                        options.MAX_SEED,
                        "Places the points that are drawn from a mask.",
                    )
                ),
                invert_input(),
                advanced(
                    switch(
                        "decontaminate",
                        True,
                        "Take the old background's colour out of hair and soft edges.",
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
                candidate_input("After one click, 0 selects the whole object, and 1 or 2 a part."),
                switch(
                    "fill_holes",
                    False,
                    "Fill holes in the selected subject. A connected mask is not changed.",
                ),
                advanced(
                    choice(
                        "device",
                        "cpu",
                        ["cpu", "gpu"],
                        "Where the solver runs. Each model's device is set on its loader.",
                    )
                ),
                switch(
                    "keep_alpha",
                    False,
                    "Keep the mask exactly as the alpha, and clean only the edge's colours.",
                ),
                switch(
                    "steady",
                    False,
                    "The images are the frames of a video: stop still edges from flickering.",
                ),
                text("key", "", "Remove a green or blue screen: type auto, or its colour."),
                advanced(
                    switch("keep_shadow", False, "Keep a shadow on a plain backdrop, as black.")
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
        from ...matting.pipeline import Pipeline

        settings = options.Settings(seed=points_seed, invert=invert_mask, **others)
        image = image_batch(image)
        count, batch = frames(image, mask, trimap, box, points, not_points)
        if settings.keep_alpha and mask is not None and mask.numel():  # with no end rounded
            exact = cycle(mask_batch(mask)[..., None])
            batch = (replace(frame, mask=next(exact)) for frame in batch)
        solver_bytes = WORKING_BYTES_PER_PIXEL * image[0, ..., 0].numel()
        solver_device, on_devices = devices.with_room(
            devices.working_device(device), solver_bytes, "find the edge"
        )
        if model:
            after = 0 if solver_device.type == "cpu" else solver_bytes
            held = segmenter.gpu_bytes if isinstance(segmenter, ManagedSegmenter) else 0
            model.host.start_run(max(model.sdmatte.working_bytes(settings.size), after) + held)
        sdmatte = model.sdmatte if model else None
        pipeline = Pipeline(sdmatte, settings, solver_device, _selector(segmenter))

        rgba = torch.empty(count, *image.shape[1:3], 4, device=memory.intermediate_device())
        notes = []
        for index, cutout in enumerate(pipeline.cut_out(batch, count, node_progress())):
            rgba[index, ..., :3], rgba[index, ..., 3] = cutout.foreground, cutout.alpha
            notes.append(cutout.notes)
        on_devices += model.host.notes if model else ()
        ui = matte_history(notes, sdmatte, on_devices) | matte_preview(
            image, rgba, first_warned(notes)
        )
        return io.NodeOutput(rgba[..., 3].contiguous(), rgba, rgba[..., :3].contiguous(), ui=ui)


def _selector(segmenter: Any) -> Selector | None:
    if isinstance(segmenter, ManagedSegmenter):
        return SegmenterRun(segmenter)
    return segmenter and RemovalSelector(segmenter)
