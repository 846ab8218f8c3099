"""`matte`: photos and prompts to cut-outs. Select the subject, refine its edge, and finish."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..core.errors import MattingError
from ..core.options import takes_fields_of
from ..core.progress import Progress, never_back, no_progress, nth_of, portion
from ..kernels.devices import enough_memory, resolve_device
from ..kernels.workspace import Workspace
from .cutout import Cutout
from .frames import Frame, pair
from .hints import Hint, check_hint
from .operations import ESTIMATE_FOREGROUND, LIFT_ALPHA, REFINE_MASK, SOLVE_TRIMAP
from .options import Settings
from .pictures.images import ImageLike, Photo, load_photo
from .pictures.resize import resize_bilinear
from .select.own_alpha import is_cut_out
from .select.selection import Selector
from .select.subject import find_subject
from .solver.trimap import check_both_known

if TYPE_CHECKING:
    from .sdmatte.model import SDMatte
    from .sdmatte.prompts import Prompt

# Where the network or the solver ends, and where the alpha does, as shares of an image's work.
NETWORK_DONE, ALPHA_DONE = 0.8, 0.85
EMPTY = "The alpha is empty: nothing was marked as the subject. White is the subject."
UNUSED = "Caption, transparent and prompt are for SDMatte, and were not used."
KEPT = "The image is a cut-out already, and was kept as it is."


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

    The edge comes from the solver, or from an SDMatte `model`. For that, a mask is turned into the
    kind that `prompt` names, and `seed` places the points; `refine=False` gives the network's own
    alpha over the photo's own colours. `decontaminate` takes the background's colour out of soft
    edges. All but the networks runs on `device`, by default the image's.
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
    """
    pairs = pair(
        image=images, mask=masks, trimap=trimaps, box=boxes, points=points, not_points=not_points
    )
    frames = (Frame(**given) for given in pairs)
    pipeline = Pipeline(model, Settings(**settings), device, segmenter)
    return pipeline.cut_out(frames, len(pairs), progress)


@dataclass(frozen=True, eq=False)
class _Task:
    """A frame that is loaded and checked."""

    photo: Photo
    hint: Hint
    notes: tuple[str, ...]
    progress: Progress
    drawn: Prompt | None = None
    """The network's prompt, if the network has to run."""
    alpha: Tensor | None = None
    """The alpha, if it is known with no work."""


@dataclass(frozen=True)
class Pipeline:
    """Cuts out frames, all with the same models and settings."""

    model: SDMatte | None
    settings: Settings
    device: torch.device | str | None = None
    selector: Selector | None = None

    def __post_init__(self) -> None:
        if isinstance(self.model, (str, os.PathLike)):
            raise MattingError("The model is a path.", "Give what load_sdmatte returns for it.")
        if isinstance(self.selector, (str, os.PathLike)):
            raise MattingError(
                "The segmenter is a path.", "Give what load_segmenter returns for it."
            )

    def cut_out(self, frames: Iterable[Frame], count: int, progress: Progress) -> Iterator[Cutout]:
        """Yield the cut-outs of `count` frames in order, reading no further ahead than a chunk."""
        tasks = self._prepare_all(frames, count, never_back(progress))
        with enough_memory("Make the image smaller."):
            for needs_network, run in groupby(tasks, key=lambda task: task.drawn is not None):
                if needs_network:
                    yield from (self._finish(task, square) for task, square in self._predict(run))
                else:
                    yield from map(self._finish, run)

    def _prepare_all(
        self, frames: Iterable[Frame], count: int, progress: Progress
    ) -> Iterator[_Task]:
        for index, frame in enumerate(frames):
            try:
                task = self._prepare(frame, count > 1, nth_of(progress, index, count))
            except MattingError as error:
                if count == 1:
                    raise
                raise MattingError(f"Image {index + 1}: {error.problem}", error.advice) from error
            yield task

    def _prepare(self, frame: Frame, in_batch: bool, progress: Progress) -> _Task:
        settings, photo = self.settings, load_photo(frame.image)
        height, width, _ = photo.pixels.shape
        prompts = frame.mask, frame.trimap, frame.box, frame.points, frame.not_points
        hint = check_hint(height, width, *prompts, invert=settings.invert, in_batch=in_batch)
        notes = photo.notes + frame.notes
        if not frame.is_empty and (self.model is None or self.selector is not None):
            if not hint.is_given and is_cut_out(photo):
                return _Task(photo, hint, (*notes, KEPT), progress, alpha=photo.alpha)
            hint = self._select(photo, hint)
        notes += hint.notes
        if frame.is_empty or (settings.refine and hint.is_empty):
            return _Task(photo, hint, notes, progress, alpha=torch.zeros(height, width))
        if self.model is None:
            if hint.trimap is not None:
                check_both_known(hint.trimap)
            has_unused = settings.caption or settings.transparent or settings.prompt != "mask"
            return _Task(photo, hint, (*notes, UNUSED) if has_unused else notes, progress)
        kind, size = settings.prompt, settings.size
        drawn = self.model.draw_prompt(hint, kind, width, height, size, settings.seed)
        return _Task(photo, hint, notes + drawn.notes, progress, drawn)

    def _select(self, photo: Photo, hint: Hint) -> Hint:
        found = find_subject(photo, hint, self.selector, self.settings)
        if self.model is None or found is hint or found.mask is None:
            return found
        return replace(found, mask=(found.mask >= 0.5).float())  # SDMatte counts any haze as mask

    def _predict(self, tasks: Iterable[_Task]) -> Iterator[tuple[_Task, Tensor]]:
        """Run the network, which takes several tasks before it answers the first."""
        waiting: deque[_Task] = deque()

        def shots() -> Iterator[tuple[Tensor, Prompt]]:
            for task in tasks:
                assert task.drawn is not None
                waiting.append(task)
                yield task.photo.pixels, task.drawn

        assert self.model is not None
        with enough_memory("Use a smaller size, or float16 on a GPU."):
            for square in self.model.predict_each(
                shots(),
                transparent=self.settings.transparent,
                caption=self.settings.caption,
                progress=lambda done: waiting[0].progress(done * NETWORK_DONE),
            ):
                yield waiting.popleft(), square

    def _finish(self, task: _Task, square: Tensor | None = None) -> Cutout:
        """Make a task's cut-out, from the network's `square` alpha if it has one."""
        colours, alpha = task.photo.pixels, task.alpha
        workspace = Workspace(resolve_device(self.device or colours.device))
        if alpha is None:
            with enough_memory("Make the image smaller, or the unknown region narrower."):
                alpha, colours = self._alpha_and_colours(task, square, workspace)
        task.progress(1)
        notes = task.notes + workspace.notes + (() if alpha.any() else (EMPTY,))
        return Cutout(alpha.to(colours.device), colours, notes, task.photo.icc_profile)

    def _alpha_and_colours(
        self, task: _Task, square: Tensor | None, workspace: Workspace
    ) -> tuple[Tensor, Tensor]:
        pixels, hint = task.photo.pixels, task.hint
        if square is None:
            assert hint.plane is not None
            solver = SOLVE_TRIMAP if hint.mask is None else REFINE_MASK
            solving = portion(task.progress, 0, ALPHA_DONE)
            alpha = workspace.run(solver, pixels, hint.plane, progress=solving)
        elif self.settings.refine:
            lifting = portion(task.progress, NETWORK_DONE, ALPHA_DONE)
            alpha = hint.keep_known(workspace.run(LIFT_ALPHA, square, pixels, progress=lifting))
        else:
            return resize_bilinear(square, *pixels.shape[:2]), pixels
        if not self.settings.decontaminate:
            return alpha, pixels
        finishing = portion(task.progress, ALPHA_DONE, 1)
        return alpha, workspace.run(ESTIMATE_FOREGROUND, pixels, alpha, progress=finishing)
