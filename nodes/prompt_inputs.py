"""Masks, boxes and points as other nodes send them, paired with a batch of images."""

from __future__ import annotations

import json
from typing import Any

from torch import Tensor

from ..core.errors import MattingError
from ..core.text import printable

BLANK_MASK_SHAPE = (64, 64)
# Load Image widens an 8-bit grey file by shifting, so its white arrives as this and not as 1.
GREY_FILE_WHITE = 0xFF00 / 0xFFFF
ROUNDING = 5e-6  # less than the step of a 16-bit file


def frames(
    images: Tensor, mask: Tensor | None, trimap: Tensor | None, box: Any, points: str | None
) -> list[dict[str, Any]]:
    """Return the arguments of `matte` for each result. A batch of one pairs with any other."""
    batches = {
        "image": list(images),
        "mask": _planes(mask, images),
        "trimap": _planes(trimap, images),
        "box": _boxes(box),
        "points": _points(points),
    }
    sizes = {name: len(batch) for name, batch in batches.items() if batch}
    count = max(sizes.values())
    if not set(sizes.values()) <= {1, count}:
        found = ", ".join(f"{size} for {name}" for name, size in sizes.items())
        raise MattingError(f"The batch sizes differ: {found}. Give equally many, or one.")
    paired = ({name: batches[name][i % size] for name, size in sizes.items()} for i in range(count))
    return [_without_empty_prompts(frame) for frame in paired]


def _without_empty_prompts(frame: dict[str, Any]) -> dict[str, Any]:
    """A detector that found nothing means an empty mask, not the whole frame."""
    given = {name: value for name, value in frame.items() if len(value)}
    if len(given) == 1 < len(frame):
        given["mask"] = frame["image"].new_zeros(frame["image"].shape[:2])
    return given


def _planes(masks: Tensor | None, images: Tensor) -> list[Tensor]:
    if masks is None:
        return []
    if masks.shape[-2:] == BLANK_MASK_SHAPE != images.shape[1:3] and not masks.any():
        raise MattingError(
            "The mask is the blank 64x64 that Load Image gives for a file without transparency. "
            "Paint one in the mask editor, or load one with Load Image (as Mask)."
        )
    return [_with_pure_ends(mask) for mask in masks.reshape(-1, *masks.shape[-2:])]


def _with_pure_ends(mask: Tensor) -> Tensor:
    """Make white 1 and black 0, inverted or not. A trimap would otherwise be all unknown."""
    grey_white = mask.new_tensor(GREY_FILE_WHITE)  # rounded as the mask was, which may be float16
    exact = mask.float()
    is_white = (exact > 1 - ROUNDING) | ((exact - grey_white).abs() < ROUNDING)
    is_black = (exact < ROUNDING) | ((exact - (1 - grey_white)).abs() < ROUNDING)
    return exact.masked_fill(is_white, 1).masked_fill_(is_black, 0)


def _boxes(value: Any) -> list[tuple[float, ...]]:
    """Read BOUNDING_BOX: a dict, a list of them, or a list per frame. A list becomes one box."""
    if value is None:
        return []
    try:
        is_one_frame = not value or isinstance(value, dict) or isinstance(value[0], dict)
        groups = [value] if is_one_frame else value
        return [_enclosing([g] if isinstance(g, dict) else g) if g else () for g in groups]
    except (KeyError, TypeError, ValueError) as error:
        raise MattingError(
            f"The box input is {printable(str(value))}. Give boxes with x, y, width and height."
        ) from error


def _enclosing(boxes: list[dict[str, Any]]) -> tuple[float, ...]:
    sides = [[float(box[key]) for key in ("x", "y", "width", "height")] for box in boxes]
    x0, y0, x1, y1 = zip(*((x, y, x + w, y + h) for x, y, w, h in sides), strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def _points(text: str | None) -> list[list[tuple[float, float]]]:
    if text is None or not text.strip():
        return []
    try:
        return [[(float(point["x"]), float(point["y"])) for point in json.loads(text)]]
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise MattingError(
            f'The points input is {printable(str(text))}. Give JSON like [{{"x": 10, "y": 20}}].'
        ) from error
