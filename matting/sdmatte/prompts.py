"""The three prompts that SDMatte was trained on, drawn as its official code draws them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...core.errors import MattingError
from ..finish.framing import extent
from ..hints import MAX_POINTS, Box, Hint, Point
from ..pictures.resize import resize_bilinear, resize_nearest

POINT_COUNT = 10
POINT_SIGMA = 35 / 1024  # of the side
POINT_THRESHOLD = 0.8  # points are drawn where a mask is above this
POINT_MARGIN = 0.1  # of the longer side, around points that become a box
DOMINANT_PART = 10  # a part this many times the size of the next gets the box to itself


@dataclass(frozen=True)
class Prompt:
    """A prompt at the network's size S."""

    image: Tensor  # float32 [S, S] in 0..1
    coordinates: Tensor  # float32 in 0..1: x0, y0, x1, y1, or x, y of ten points
    notes: tuple[str, ...] = ()


def check_drawable(hint: Hint) -> None:
    """Refuse what only a segmenter can make sense of."""
    if hint.not_points or (hint.box and hint.points):
        what = "points to leave out" if hint.not_points else "box and points together"
        raise MattingError(
            f"SDMatte takes no {what}.",
            "Give one prompt, or add a segmenter, which takes them all.",
        )
    if len(hint.points) > MAX_POINTS:
        raise MattingError(
            f"There are {len(hint.points)} points.",
            f"Give SDMatte from 1 to {MAX_POINTS}, or add a segmenter.",
        )


def draw_prompt(hint: Hint, kind: str, width: int, height: int, size: int, seed: int) -> Prompt:
    """Draw a hint. A mask or a trimap becomes the given kind; no hint is the whole frame."""
    if hint.points:
        return points_prompt(hint.points, width, height, size)
    if hint.region is None:
        return box_prompt(hint.box or (0, 0, width, height), width, height, size)
    region = hint.region.cpu()
    if kind == "points":
        certain = region if hint.trimap is None else (hint.trimap == 1).float().cpu()
        drawn = points_within(certain if certain.any() else region, size, seed)
    else:
        drawn = box_around(region, size) if kind == "box" else mask_prompt(region, size)
    if drawn.image.any():
        return drawn
    return replace(
        drawn, notes=(f"The mask is too small or faint for a {kind} prompt at {size}².",)
    )


def draw_as_box(hint: Hint, kind: str, width: int, height: int, size: int, seed: int) -> Prompt:
    """Draw any hint as a box, for a model that knows nothing else."""
    if hint.points:
        xs, ys = zip(*hint.points, strict=True)
        margin = POINT_MARGIN * max(width, height)
        left, top = max(min(xs) - margin, 0), max(min(ys) - margin, 0)
        box = left, top, min(max(xs) + margin, width), min(max(ys) + margin, height)
        drawn = box_prompt(box, width, height, size)
    else:
        drawn = draw_prompt(hint, "box", width, height, size, seed)
    if hint.points or (hint.region is not None and kind != "box"):
        note = "SDMatte_plus was trained on boxes only, so it got the box around the prompt."
        return replace(drawn, notes=(*drawn.notes, note))
    return drawn


def box_prompt(box: Box, width: int, height: int, size: int) -> Prompt:
    """Draw a box that is given in an image's pixels, its end exclusive."""
    x0, y0, x1, y1 = (
        round(value * size / side) for value, side in zip(box, (width, height) * 2, strict=True)
    )
    x0, y0 = min(x0, size - 1), min(y0, size - 1)
    return _filled(x0, y0, max(x1, x0 + 1), max(y1, y0 + 1), size)


def points_prompt(points: Sequence[Point], width: int, height: int, size: int) -> Prompt:
    """Draw one to ten points that are given in an image's pixels."""
    scaled = [(int(x * size / width), int(y * size / height)) for x, y in points]
    return draw_points(list(islice(cycle(scaled), POINT_COUNT)), size, POINT_SIGMA * size)


def mask_prompt(mask: Tensor, size: int) -> Prompt:
    """Use mask [H, W] as it is, with the box around it."""
    image = resize_nearest(mask, size, size)
    if not image.any():
        return _empty(size)
    return Prompt(image, _as_shares(extent(image > 0), size))


def box_around(mask: Tensor, size: int) -> Prompt:
    """Draw the box around mask [H, W], leaving out specks."""
    inside = resize_bilinear(mask, size, size) > 0
    parts, count = ndimage.label(inside.numpy())
    if count == 0:
        return _empty(size)
    areas = np.bincount(parts.ravel())[1:]
    if count > 1 and areas.max() >= DOMINANT_PART * np.sort(areas)[-2]:
        inside = torch.from_numpy(parts == areas.argmax() + 1)
    return _filled(*extent(inside), size)


def points_within(mask: Tensor, size: int, seed: int) -> Prompt:
    """Draw ten random points where mask [H, W] is solid."""
    solid = (resize_bilinear(mask, size, size) > POINT_THRESHOLD).nonzero()  # [n, (y, x)]
    if len(solid) < POINT_COUNT:
        return Prompt(torch.zeros(size, size), torch.zeros(2 * POINT_COUNT))
    chosen = np.random.RandomState(seed).choice(len(solid), POINT_COUNT, replace=False)
    return draw_points([(x, y) for y, x in solid[chosen].tolist()], size, POINT_SIGMA * size)


def draw_points(points: Sequence[tuple[int, int]], size: int, sigma: float) -> Prompt:
    """Put a Gaussian of peak 1 at each point, reflected at the border."""
    image = np.zeros((size, size), np.float32)
    for x, y in points:
        impulses = np.zeros((2, size))
        impulses[0, y] = impulses[1, x] = 1
        column, row = ndimage.gaussian_filter1d(impulses, sigma)
        # Rounded after each axis, as filtering the whole float32 image would.
        bump = np.outer(column.astype(np.float32), row).astype(np.float32)
        np.maximum(image, bump / bump.max(), out=image)
    return Prompt(torch.from_numpy(image), _as_shares([n for point in points for n in point], size))


def _filled(x0: int, y0: int, x1: int, y1: int, size: int) -> Prompt:
    image = torch.zeros(size, size)
    image[y0:y1, x0:x1] = 1
    return Prompt(image, _as_shares((x0, y0, x1, y1), size))


def _empty(size: int) -> Prompt:
    return Prompt(torch.zeros(size, size), torch.tensor([0.0, 0.0, 1.0, 1.0]))


def _as_shares(values: Sequence[int], size: int) -> Tensor:
    return torch.tensor([value / size for value in values], dtype=torch.float32)
