"""`matte` and `matte_batch`: the pipeline as Python functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..core.options import takes_fields_of
from ..core.progress import Progress, no_progress
from .cutout import Cutout
from .frames import Frame, pair
from .options import Settings
from .pictures.images import ImageLike
from .pipeline import Pipeline
from .select.selection import Selector

if TYPE_CHECKING:
    from .sdmatte.model import SDMatte


@dataclass(frozen=True, eq=False)
class _Arguments(Settings):
    image: ImageLike
    _: KW_ONLY
    model: SDMatte | None = None
    segmenter: Selector | None = None
    mask: ImageLike | None = None
    trimap: ImageLike | None = None
    box: Sequence[float] | None = None
    points: Sequence[Sequence[float]] | None = None
    not_points: Sequence[Sequence[float]] | None = None
    device: torch.device | str | None = None
    progress: Progress = no_progress


@takes_fields_of(_Arguments)
def matte(given: _Arguments) -> Cutout:
    """Cut the subject out of one image.

    Images and masks are paths, PIL images, or arrays or tensors [H, W] or [H, W, C] (floats in
    0..1, or uint8). The prompt is a rough `mask` or a `trimap` in which any grey is unknown
    (`invert` makes black the subject), or any of a `box` (x0, y0, x1, y1), `points` [(x, y), ...]
    and `not_points` to leave out, in pixels.

    A `segmenter` turns a box and points into a mask, and with no prompt finds the main subject;
    `candidate` steps through its other guesses. Without one, no prompt means the image's own alpha
    or a plain backdrop, or the whole frame for SDMatte. `fill_holes` keeps all that the subject
    found in these ways encloses.

    A `key`, "auto" or a colour, removes a green or blue screen and its spill; a prompt then only
    says what to keep. `keep_shadow` keeps a shadow on a plain backdrop as translucent black.

    The edge comes from the solver, or from an SDMatte `model`. For that, a mask is turned into the
    kind that `prompt` names, and `seed` places the points; `refine=False` gives the network's own
    alpha over the photo's own colours. `decontaminate` takes the background's colour out of soft
    edges. The solver and the edge filters run on `device`, by default the image's.

    `keep_alpha` takes the `mask`, or else the image's own alpha, as it is, and cleans only the
    colours. The controls of `clean_matte` apply to any alpha. `steady` is for `matte_batch`.
    """
    frame = Frame(given.image, given.mask, given.trimap, given.box, given.points, given.not_points)
    pipeline = Pipeline(given.model, given, given.device, given.segmenter)
    (cutout,) = pipeline.cut_out([frame], 1, given.progress)
    return cutout


def matte_batch(
    images: Sequence[ImageLike] | Tensor,
    *,
    model: SDMatte | None = None,
    segmenter: Selector | None = None,
    masks: Sequence[ImageLike] | Tensor | None = None,
    trimaps: Sequence[ImageLike] | Tensor | None = None,
    boxes: Sequence[Sequence[float]] | None = None,
    points: Sequence[Sequence[Sequence[float]]] | None = None,
    not_points: Sequence[Sequence[Sequence[float]]] | None = None,
    device: torch.device | str | None = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Iterator[Cutout]:
    """Yield a cut-out for each image and prompt: N with N, N with one, or one with N.

    The other keywords are those of `matte`. Only the images in work are held in memory.
    `steady=True` takes them as the frames of a clip, and holds the alpha still where they are.
    """
    pairs = pair(
        image=images, mask=masks, trimap=trimaps, box=boxes, points=points, not_points=not_points
    )
    frames = (Frame(**given) for given in pairs)
    pipeline = Pipeline(model, Settings(**settings), device, segmenter)
    return pipeline.cut_out(frames, len(pairs), progress)
