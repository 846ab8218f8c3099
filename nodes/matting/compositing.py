"""The nodes before and after Matte: a trimap from a mask, and a cut-out over a background."""

from __future__ import annotations

import comfy.model_management as memory
import torch
from comfy_api.latest import io
from torch import Tensor

from ..host.feedback import node_progress
from ..host.schema import integer, schema, switch, text
from .batches import image_batch
from .matte import CATEGORY, invert_input
from .prompt_inputs import planes, with_pure_ends

MAX_SIDE = 16_384  # as for ComfyUI's own images


class Trimap(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithTrimap",
            display_name="Trimap from Mask (Weightsmith)",
            category=CATEGORY,
            description="Mark a band around a rough mask's edge as unknown, wider where hair is.",
            search_aliases=["mask to trimap", "unknown band", "erode dilate"],
            inputs=[
                io.Mask.Input("mask", tooltip="A rough mask, from SAM or a brush."),
                io.Image.Input(
                    "image",
                    optional=True,
                    tooltip="The photo. With it, the band is chosen place by place.",
                ),
                integer(
                    "band",
                    0,
                    0,
                    MAX_SIDE,
                    "Unknown pixels on each side of the edge. 0 chooses for you.",
                ),
                invert_input(),
            ],
            outputs=[io.Mask.Output("trimap", tooltip="1 subject, 0 background, 0.5 unknown.")],
        )

    @classmethod
    def execute(
        cls, mask: Tensor, image: Tensor | None = None, band: int = 0, invert_mask: bool = False
    ) -> io.NodeOutput:
        from ...matting.frames import pair
        from ...matting.solver.trimap import make_trimap

        image = None if image is None else image_batch(image)
        pairs, progress = pair(mask=planes(mask, image), image=image), node_progress()
        height, width = pairs[0]["mask" if image is None else "image"].shape[:2]
        trimaps = torch.empty(len(pairs), height, width, device=memory.intermediate_device())
        for index, given in enumerate(pairs):
            rough, photo = with_pure_ends(given["mask"]), given.get("image")
            if len(pairs) > 1 and not rough.min() < 0.5 <= rough.max():
                rough = rough >= 0.5  # a frame that is only haze does not stop a batch
            trimaps[index] = make_trimap(rough, photo, band=band or None, invert=invert_mask)
            progress((index + 1) / len(pairs))
        return io.NodeOutput(trimaps)


class Composite(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithComposite",
            display_name="Composite (Weightsmith)",
            category=CATEGORY,
            description="Put a cut-out over a colour or an image, cropped and centred if you like.",
            search_aliases=["replace background", "white background", "product photo", "canvas"],
            inputs=[
                io.Image.Input("foreground", tooltip="Matte's foreground, or any RGBA image."),
                io.Mask.Input(
                    "alpha", optional=True, tooltip="Matte's alpha. An RGBA image needs none."
                ),
                io.Image.Input(
                    "background",
                    optional=True,
                    tooltip="Used in place of the colour. It is scaled to cover the picture.",
                ),
                text("colour", "white", "A name such as white, or #f4f4f4, or 244,244,244."),
                switch("crop", False, "Crop to the subject. A canvas or a margin does so too."),
                integer(
                    "width",
                    0,
                    0,
                    MAX_SIDE,
                    "The result's width. With both sides at 0, nothing is scaled.",
                ),
                integer(
                    "height",
                    0,
                    0,
                    MAX_SIDE,
                    "The result's height. If one side is 0, the result is square.",
                ),
                integer("margin", 0, 0, MAX_SIDE, "Pixels left free around the subject."),
                invert_input(),
                switch(
                    "same_framing",
                    False,
                    "Crop and scale all images of a batch alike, as the frames of a video need.",
                ),
            ],
            outputs=[
                io.Image.Output("image", tooltip="Plain RGB."),
                io.Mask.Output("alpha", tooltip="Where the subject is in that image."),
            ],
        )

    @classmethod
    def execute(
        cls,
        foreground: Tensor,
        alpha: Tensor | None = None,
        background: Tensor | None = None,
        colour: str = "white",
        crop: bool = False,
        width: int = 0,
        height: int = 0,
        margin: int = 0,
        invert_mask: bool = False,
        same_framing: bool = False,
    ) -> io.NodeOutput:
        from ...matting.finish.backgrounds import read_colour
        from ...matting.finish.composites import composite_batch

        foreground = image_batch(foreground, "foreground")
        images, alphas = composite_batch(
            foreground,
            planes(alpha, foreground, "alpha"),
            [read_colour(colour)] if background is None else image_batch(background, "background"),
            crop=crop,
            canvas=(width or height, height or width) if width or height else None,
            margin=margin,
            same_framing=same_framing,
            invert=invert_mask,
            progress=node_progress(),
        )
        device = memory.intermediate_device()
        return io.NodeOutput(images.to(device), alphas.to(device))
