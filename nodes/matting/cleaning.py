"""The node with the matte controls."""

from __future__ import annotations

from typing import Any

import comfy.model_management as memory
import torch
from comfy_api.latest import io
from torch import Tensor

from ...matting.options import MAX_RADIUS
from ..host.feedback import node_progress
from ..host.schema import integer, schema
from .matte import CATEGORY, invert_input
from .prompt_inputs import planes

MAX_AREA = 2**28  # all of ComfyUI's largest image


def _number(
    name: str, default: float, least: float, most: float, step: float, tip: str
) -> io.Input:
    limits = {"min": least, "max": most, "step": step, "round": 0.001}
    return io.Float.Input(name, default=default, optional=True, tooltip=tip, **limits)


class CleanMatte(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithCleanMatte",
            display_name="Clean Matte (Weightsmith)",
            category=CATEGORY,
            description="Fill holes, drop islands, and choke, spread or feather any mask.",
            search_aliases=[
                "grow mask",
                "shrink mask",
                "erode",
                "blur mask",
                "despeckle",
                "levels",
            ],
            inputs=[
                io.Mask.Input("alpha", tooltip="Matte's alpha, or any mask. 1 is the subject."),
                _number("black_point", 0, 0, 1, 0.01, "This alpha and all below it become clear."),
                _number("white_point", 1, 0, 1, 0.01, "This alpha and all above it become solid."),
                integer(
                    "fill_holes_up_to", 0, 0, MAX_AREA, "Fill holes of up to this many pixels."
                ),
                integer(
                    "drop_islands_up_to",
                    0,
                    0,
                    MAX_AREA,
                    "Drop separate parts of up to this many pixels. The largest always stays.",
                ),
                _number(
                    "choke",
                    0,
                    -MAX_RADIUS,
                    MAX_RADIUS,
                    0.1,
                    "Move the edge inwards by this many pixels. Below 0, it spreads outwards.",
                ),
                _number("feather", 0, 0, MAX_RADIUS, 0.1, "Blur the edge by this many pixels."),
                invert_input(),
            ],
            outputs=[io.Mask.Output("alpha", tooltip="1 is the subject.")],
        )

    @classmethod
    def execute(cls, alpha: Tensor, invert_mask: bool = False, **controls: Any) -> io.NodeOutput:
        from ...matting.finish.cleaning import clean_matte

        alphas, progress = planes(alpha, None, "alpha"), node_progress()
        assert alphas is not None
        cleaned = torch.empty(alphas.shape[:3], device=memory.intermediate_device())
        for index, plane in enumerate(alphas):
            cleaned[index] = clean_matte(plane, invert=invert_mask, **controls)
            progress((index + 1) / len(alphas))
        return io.NodeOutput(cleaned)
