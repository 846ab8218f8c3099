"""What a key leaves out though it is not screen: the room around it, and all outside a prompt.

Regions are bool [h, w] at the working size.
"""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from ...core.errors import MattingError
from ..hints import Hint, Point
from .planes import working_copy
from .regions import Array, grown, parts_with, rim, shrunk

MARGIN = 0.04  # of the longer side: how far a mask may be off, and a screen's hem may sag
LONGEST_HAIR = 5  # margins
WISP = 2  # pixels: half the width of a lock of hair
NO_HAIR = 0.03  # a part is not hair if this much of it is broader than that, or farther out
HEM = 4  # pixels that lie between a screen's edge and its bare part
SURROUNDED = 0.5  # of the frame's rim is off the screen, which is more than a subject covers

CROPPED = (
    "The screen does not fill the image, and what lies beyond it was removed. If the subject "
    "reaches past the screen, give a mask or use the segmenter."
)


def held_by(hint: Hint, shape: tuple[int, ...]) -> Array:
    """Mark a trimap's white, which is the subject whatever its colour."""
    if hint.trimap is None:
        return np.zeros(shape, bool)
    return working_copy((hint.trimap == 1).float()).numpy() > 0.5


def allowed_by(
    hint: Hint, bare: Array, covered: Array, scale: float
) -> tuple[Array, tuple[str, ...]]:
    """Mark where the subject may be, with notes. `scale` is the working size over the photo's.

    `covered` is where most of the screen is hidden.
    """
    margin = max(1, round(MARGIN * max(bare.shape)))
    if hint.region is not None:
        marked = working_copy(hint.region).numpy() >= 0.5
        if hint.trimap is not None:
            return grown(marked, 2), ()
        return marked | (_with_hair(marked, margin, bare, covered) & _extent(bare)), ()
    notes: tuple[str, ...] = ()
    if hint.box is None:
        allowed, notes = _before_screen(bare, margin)
    else:
        left, top, right, bottom = (side * scale for side in hint.box)
        allowed = np.zeros_like(bare)
        allowed[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = True
    things = allowed & ~bare
    if hint.points:
        chosen = parts_with(things, _marks(hint.points, bare.shape, scale))
        if not chosen.any():
            raise MattingError("Every point is on the screen or beyond it.", "Click the subject.")
        allowed &= grown(chosen, HEM)
    if hint.not_points:
        unwanted = parts_with(things, _marks(hint.not_points, bare.shape, scale))
        if (unwanted & _marks(hint.points, bare.shape, scale)).any():
            raise MattingError(
                "A point to leave out is on something that touches the subject.",
                "Use the segmenter, a box or a mask to part them.",
            )
        allowed &= ~unwanted
    return allowed, notes


def _with_hair(marked: Array, margin: int, bare: Array, covered: Array) -> Array:
    """Grow a mask by a margin, and by the wisps that leave it. A stand is broad, a wire long."""
    near, reach = grown(marked, margin), grown(marked, LONGEST_HAIR * margin)
    strays = parts_with(~bare, marked) & ~near
    is_no_hair = shrunk(covered, WISP) | ~reach
    hair: Array = parts_with(strays, NO_HAIR - is_no_hair) & reach
    return near | grown(hair, 1)


def _before_screen(bare: Array, margin: int) -> tuple[Array, tuple[str, ...]]:
    """Leave out what only borders on the screen, and all beyond a screen that stands in a room."""
    extent = _extent(bare)
    beyond = ~grown(extent, 2 * HEM)
    if not beyond.any():
        return ~beyond, ()
    is_surrounded = beyond[rim(bare.shape)].mean() > SURROUNDED
    allowed = shrunk(extent, HEM) if is_surrounded else np.ones_like(bare)
    things = allowed & ~bare
    bordering = parts_with(things, grown(beyond, 4 * HEM))
    allowed &= ~bordering | parts_with(things, shrunk(~beyond, margin))
    return allowed, (CROPPED,) if (beyond & ~allowed).any() else ()


def _extent(bare: Array) -> Array:
    """Mark the convex outline of the screen, without stray patches of its colour."""
    large = parts_with(bare, bare, 0.01 * bare.sum())
    rows, columns = np.nonzero(large & ~shrunk(np.pad(large, 1), 1)[1:-1, 1:-1])
    if not len(rows) or np.ptp(rows) == 0 or np.ptp(columns) == 0:
        return np.ones_like(bare)
    places = np.stack([columns, rows], 1)
    corners = places[ConvexHull(places, qhull_options="QJ").vertices]
    canvas = Image.new("1", bare.shape[::-1])
    ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), 1)
    return np.array(canvas)


def _marks(points: tuple[Point, ...], shape: tuple[int, ...], scale: float) -> Array:
    marks = np.zeros(shape, bool)
    for x, y in points:
        marks[min(int(y * scale), shape[0] - 1), min(int(x * scale), shape[1] - 1)] = True
    return marks
