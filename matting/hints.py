"""What the user says about the subject (a mask, a trimap, or a box and points), checked."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.errors import MattingError
from .pictures.images import ImageLike, load_mask
from .pictures.resize import resize_bilinear, resize_nearest

Box = tuple[float, float, float, float]
Point = tuple[float, float]

MAX_POINTS = 10  # SDMatte was trained on exactly ten
ASPECT_TOLERANCE = 0.02  # sides are often rounded to a multiple of 8


@dataclass(frozen=True)
class Hint:
    """A mask or a trimap, as float32 [H, W], or any of a box and points, in the image's pixels."""

    mask: Tensor | None = None
    trimap: Tensor | None = None
    box: Box | None = None
    points: tuple[Point, ...] = ()
    not_points: tuple[Point, ...] = ()
    """Places that are not the subject."""
    notes: tuple[str, ...] = ()

    @property
    def plane(self) -> Tensor | None:
        """The mask or the trimap."""
        return self.trimap if self.mask is None else self.mask

    @property
    def is_given(self) -> bool:
        """Whether there is any prompt at all."""
        return self.plane is not None or bool(self.box or self.points or self.not_points)

    @property
    def region(self) -> Tensor | None:
        """Where the subject may be: the mask, or all of a trimap that is not background."""
        return self.mask if self.trimap is None else (self.trimap > 0).float()

    @property
    def is_empty(self) -> bool:
        """Whether a mask or a trimap was given that marks nothing."""
        return self.plane is not None and not self.plane.any()

    def scaled(self, across: float, down: float) -> Hint:
        """Return the box and points for the image stretched by these factors."""
        box = self.box
        return Hint(
            box=box and (box[0] * across, box[1] * down, box[2] * across, box[3] * down),
            points=tuple((x * across, y * down) for x, y in self.points),
            not_points=tuple((x * across, y * down) for x, y in self.not_points),
        )

    def keep_known(self, alpha: Tensor) -> Tensor:
        """Put a trimap's pure black and pure white into an alpha [H, W]."""
        if self.trimap is None:
            return alpha
        trimap = self.trimap.to(alpha.device)
        return trimap.where((trimap == 0) | (trimap == 1), alpha)


def check_hint(
    height: int,
    width: int,
    mask: ImageLike | None = None,
    trimap: ImageLike | None = None,
    box: Sequence[float] | None = None,
    points: Sequence[Sequence[float]] | None = None,
    not_points: Sequence[Sequence[float]] | None = None,
    *,
    invert: bool = False,
    in_batch: bool = False,
) -> Hint:
    """Load and check the prompt for an image of the given size. `invert` is for masks.

    A faint mask is refused, but `in_batch` it is empty: a segmenter leaves such a haze in the
    frames that the subject is not in.
    """
    prompts = {"mask": mask, "trimap": trimap, "box": box, "points": points}
    prompts["points to leave out"] = not_points
    given = [name for name, value in prompts.items() if value is not None]
    if len(given) > 1 and (mask is not None or trimap is not None):
        raise MattingError(f"Give one prompt, not {' and '.join(given)} together.")
    if mask is not None:
        fitted, notes = fit_plane(mask, "mask", height, width)
        fitted, faint = _without_haze(fitted)
        if invert:
            fitted, faint = (1 - fitted, faint) if faint else _without_haze(1 - fitted)
        if faint and not in_batch:
            raise MattingError(faint, "Make it white.")
        return Hint(mask=fitted, notes=(*notes, f"{faint} It counts as black.") if faint else notes)
    if trimap is not None:
        fitted, notes = fit_plane(trimap, "trimap", height, width, invert)
        return Hint(trimap=fitted, notes=notes)
    hint = Hint(
        box=None if box is None else _clip_box(box, height, width),
        points=() if points is None else _check_points(points, height, width),
        not_points=() if not_points is None else _check_points(not_points, height, width),
    )
    if points is not None and not hint.is_given:
        raise MattingError("There are 0 points.", "Give at least one.")
    return hint


def fit_plane(
    source: ImageLike, what: str, height: int, width: int, invert: bool = False
) -> tuple[Tensor, tuple[str, ...]]:
    """Load a mask, trimap or alpha at an image's size, with a note if it was resized."""
    plane = 1 - load_mask(source, what) if invert else load_mask(source, what)
    rows, columns = plane.shape
    if (rows, columns) == (height, width):
        return plane, ()
    sizes = f"The {what} is {columns}x{rows} and the image is {width}x{height}"
    if not math.isclose(columns / rows, width / height, rel_tol=ASPECT_TOLERANCE):
        advice = f"Give the {what} of this image."
        if math.isclose(rows / columns, width / height, rel_tol=ASPECT_TOLERANCE):
            advice = f"A photo is turned upright by its EXIF tag, so turn the {what} likewise."
        raise MattingError(f"{sizes}, so their aspect ratios differ.", advice)
    resize = resize_nearest if what == "trimap" else resize_bilinear  # blending would add grey
    return resize(plane, height, width), (f"{sizes}, so the {what} was resized.",)


def _without_haze(mask: Tensor) -> tuple[Tensor, str]:
    """Make a mask black if all of it is nearer to that than to white, and then also say so."""
    if not 0 < (brightest := float(mask.max())) < 0.5:
        return mask, ""
    return torch.zeros_like(mask), f"The mask's brightest value is {brightest * 255:.0f} of 255."


def _clip_box(box: Sequence[float], height: int, width: int) -> Box:
    text = ",".join(f"{float(value):g}" for value in box)
    if len(box) != 4 or not all(map(math.isfinite, box)) or box[0] >= box[2] or box[1] >= box[3]:
        raise MattingError(
            f"The box {text} is empty or not X0,Y0,X1,Y1.", "Give the top left first."
        )
    x0, y0, x1, y1 = map(float, box)
    if x1 - x0 < 1 and y1 - y0 < 1:
        raise MattingError(f"The box {text} is less than a pixel.", "Give pixels, not fractions.")
    if x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
        raise MattingError(
            f"The box {text} is outside the {width}x{height} image.", "Move it inside."
        )
    return max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)


def _check_points(points: Sequence[Sequence[float]], height: int, width: int) -> tuple[Point, ...]:
    if not all(isinstance(point, Sized) for point in points):
        raise MattingError("The points are bare numbers.", "Give a list of (x, y) pairs.")
    for point in points:
        if len(point) != 2 or not (0 <= point[0] < width and 0 <= point[1] < height):
            text = ",".join(f"{float(value):g}" for value in point)
            raise MattingError(
                f"The point {text} is not inside the {width}x{height} image.", "Give X,Y in pixels."
            )
    if len(points) and all(0 < max(point) < 1 for point in points) and max(height, width) > 1:
        raise MattingError("The points all lie in the first pixel.", "Give pixels, not fractions.")
    return tuple((float(x), float(y)) for x, y in points)
