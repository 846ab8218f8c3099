"""Masks, boxes and points as other nodes send them, paired with a batch of images."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ...core.errors import MattingError
from ...core.text import printable
from ...matting.frames import Frame, pair
from ...matting.hints import MAX_POINTS, Point
from .batches import mask_batch

LABELS = {0: False, 1: True, "0": False, "1": True}
BLANK_MASK_SHAPE = (64, 64)
# Load Image widens an 8-bit grey file by shifting, so its white arrives as this and not as 1.
GREY_FILE_WHITE = 0xFF00 / 0xFFFF
ROUNDING = 5e-6  # less than the step of a 16-bit file


def frames(
    images: Tensor,
    mask: Tensor | None,
    trimap: Tensor | None,
    box: Any,
    points: str | None,
    not_points: str | None,
) -> tuple[int, Iterator[Frame]]:
    """Return how many results there will be, and what each is made from."""
    kept, left_out = read_points(points, not_points)
    masks = None if mask is None else mask_batch(mask, may_be_empty=True)
    pairs = pair(
        image=images,
        mask=[()] if masks is not None and not len(masks) else planes(masks, images),
        trimap=planes(trimap, images, "trimap"),
        box=_boxes(box) or None,
        points=[kept] if points and points.strip() else None,
        not_points=[left_out] if left_out else None,
    )
    return len(pairs), map(_frame, pairs)


def _frame(given: dict[str, Any]) -> Frame:
    found = {name: value for name, value in given.items() if len(value)}
    for name in found.keys() & {"mask", "trimap"}:
        found[name] = with_pure_ends(found[name])
    height, width, _ = found["image"].shape
    notes: tuple[str, ...] = ()
    for name in ("points", "not_points"):
        if name in found:
            found[name], own = _usable_points(found[name], width, height)
            notes += own
    return Frame(**found, notes=notes, is_empty=len(found) == 1 < len(given))


def _usable_points(
    points: list[Point], width: int, height: int
) -> tuple[list[Point], tuple[str, ...]]:
    """Point editors can give fractions of the image, and any number of points."""
    notes = []
    if all(0 <= min(point) <= max(point) < 1 for point in points) and any(map(any, points)):
        points = [(x * width, y * height) for x, y in points]
        notes.append("The points were taken as fractions of the image.")
    if len(points) > MAX_POINTS:
        notes.append(f"Of {len(points)} points, {MAX_POINTS} were used, evenly through the list.")
        points = [points[n * len(points) // MAX_POINTS] for n in range(MAX_POINTS)]
    return points, tuple(notes)


def planes(masks: Tensor | None, images: Tensor | None, name: str = "mask") -> Tensor | None:
    """Return a MASK as [B, H, W, 1], unless it is Load Image's stand-in for no mask."""
    if masks is None:
        return None
    masks = mask_batch(masks, name)
    image_shape = None if images is None else images.shape[1:3]
    is_stand_in_size = masks.shape[-2:] == BLANK_MASK_SHAPE != image_shape
    if is_stand_in_size and (not masks.any() or (masks == 1).all()):  # or after Invert Mask
        raise MattingError(
            "This photo has no mask yet, so Load Image gave an empty one of 64x64.",
            "Right-click Load Image, open the mask editor, and paint over the subject. Or use Load "
            "Image (as Mask).",
        )
    return masks[..., None]


def with_pure_ends(mask: Tensor) -> Tensor:
    """Make white 1 and black 0, inverted or not. A trimap would otherwise be all unknown."""
    if not mask.is_floating_point():
        return mask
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
            f"The box input is {printable(str(value))}.", "Give boxes with x, y, width and height."
        ) from error


def _enclosing(boxes: list[dict[str, Any]]) -> tuple[float, ...]:
    sides = [[float(box[key]) for key in ("x", "y", "width", "height")] for box in boxes]
    corners = [(x, y, x + w, y + h) for x, y, w, h in sides if w and h]
    if not corners:  # as a tracker says that it lost the subject
        return ()
    x0, y0, x1, y1 = zip(*corners, strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def read_points(points: str | None, not_points: str | None) -> tuple[list[Point], list[Point]]:
    """Return the points to keep and those to leave out, to which any with the label 0 belong."""
    given = _labelled(points, "points")
    left_out = [point for point, label in given if not label]
    left_out += [point for point, _ in _labelled(not_points, "not_points")]
    return [point for point, label in given if label], left_out


def _labelled(text: str | None, name: str) -> list[tuple[Point, bool]]:
    if text is None or not text.strip():
        return []
    try:
        return [
            ((float(point["x"]), float(point["y"])), LABELS[point.get("label", 1)])
            for point in json.loads(text)
        ]
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise MattingError(
            f"The {name} input is {printable(str(text))}.",
            'Give JSON like [{"x": 10, "y": 20}]. '
            'A "label" may be 1 to keep a point, or 0 to leave it out.',
        ) from error
