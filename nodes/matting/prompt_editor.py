"""The node in which a box and points are drawn. The drawing is in web/matting/editor.js."""

from __future__ import annotations

import json
import math

from comfy_api.latest import io
from torch import Tensor

from ...core.errors import MattingError
from ...core.text import printable
from ...matting.hints import Point
from ..host.preview import image_preview
from ..host.schema import schema, text
from .batches import image_batch
from .matte import CATEGORY, candidate_input
from .prompt_inputs import read_points


class PromptEditor(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithPromptEditor",
            display_name="Prompt Editor (Weightsmith)",
            category=CATEGORY,
            description="Drag a box around the subject, and click what to keep or leave out.",
            search_aliases=["draw box", "click points", "points editor", "select subject"],
            inputs=[
                io.Image.Input("image", tooltip="The image to draw on. Of a batch, the first."),
                text("box", "", "X0,Y0,X1,Y1 in the image's pixels. Drag on the image to set it."),
                text(
                    "points", "", '[{"x": 10, "y": 20}] in pixels. Click on the image to add one.'
                ),
                text(
                    "not_points",
                    "",
                    "Points to leave out, in the same form. Shift-click to add one.",
                ),
                candidate_input("Which match to use for a click. Press Other to cycle."),
            ],
            outputs=[
                io.Custom("BOUNDING_BOX").Output(
                    "box", tooltip="For Matte. Without a box, it is as if not connected."
                ),
                io.String.Output("points", tooltip="For Matte. Without points, it is empty."),
                io.String.Output("not_points", tooltip="For Matte, or for negative_coords."),
                io.Int.Output("candidate", tooltip="For Matte."),
            ],
            is_output_node=True,  # so that it can be run alone, to fetch the image
        )

    @classmethod
    def execute(
        cls,
        image: Tensor,
        box: str = "",
        points: str = "",
        not_points: str = "",
        candidate: int = 0,
    ) -> io.NodeOutput:
        drawn = drawn_outputs(box, points, not_points)
        return io.NodeOutput(*drawn, candidate, ui=image_preview(image_batch(image)))


def drawn_outputs(
    box: str, points: str, not_points: str
) -> tuple[dict[str, float] | None, str, str]:
    """Turn the widgets' texts into the outputs. Points get no labels, which other nodes ignore."""
    kept, left_out = read_points(points, not_points)
    return _bounding_box(box), _points_text(kept), _points_text(left_out)


def _points_text(points: list[Point]) -> str:
    return json.dumps([{"x": _plain(x), "y": _plain(y)} for x, y in points]) if points else ""


def _bounding_box(text: str) -> dict[str, float] | None:
    if not text.strip():
        return None
    try:
        x0, y0, x1, y1 = map(float, text.split(","))
        if x0 < x1 and y0 < y1 and math.isfinite(x1 - x0 + y1 - y0):
            sides = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0}
            return {name: _plain(value) for name, value in sides.items()}
    except ValueError:
        pass
    raise MattingError(
        f"The box {printable(text)} is not X0,Y0,X1,Y1 with the top left first.", "Draw it again."
    )


def _plain(value: float) -> float:
    """Keep whole pixels whole: other nodes slice with them."""
    return int(value) if value.is_integer() else value
