"""Photos and prompts to cut-outs. Select the subject, refine its edge, and finish."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..core.errors import MattingError
from ..core.progress import Progress, never_back, nth_of, portion
from ..kernels.devices import enough_memory, resolve_device
from ..kernels.workspace import Workspace
from .cutout import Cutout
from .drafts import SMALLER, Draft
from .finish.steady import steadied
from .frames import Frame
from .hints import Hint, check_hint
from .keying import NO_MODEL, key_colour, key_out
from .operations import LIFT_ALPHA, REFINE_MASK, SOLVE_TRIMAP
from .options import Settings
from .pictures.images import Photo, has_16_bits, load_photo
from .pictures.resize import resize_bilinear
from .select.own_alpha import alpha_to_keep, is_cut_out
from .select.selection import Selector
from .select.subject import find_subject
from .solver.trimap import check_both_known

if TYPE_CHECKING:
    from .sdmatte.model import SDMatte
    from .sdmatte.prompts import Prompt

# Where the network or the solver ends, and where the alpha does, as shares of an image's work.
NETWORK_DONE, ALPHA_DONE = 0.8, 0.85
UNUSED = "Caption, transparent and prompt are for SDMatte, and were not used."
KEPT = (
    "The image is a cut-out already, so its edge was kept and not found again. If it has a fringe, "
    "turn on keep alpha."
)
ONLY_COLOURS = "The alpha was kept, so SDMatte was not used."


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
    colours: Tensor | None = None
    """The colours under that alpha, if they need not be un-mixed."""


@dataclass(frozen=True)
class Pipeline:
    """Cuts out frames, all with the same models and settings."""

    model: SDMatte | None
    settings: Settings
    device: torch.device | str | None = None
    selector: Selector | None = None

    def __post_init__(self) -> None:
        if self.settings.key:
            key_colour(self.settings.key)
        if isinstance(self.model, (str, os.PathLike)):
            raise MattingError("The model is a path.", "Give what load_sdmatte returns for it.")
        if isinstance(self.selector, (str, os.PathLike)):
            raise MattingError(
                "The segmenter is a path.", "Give what load_segmenter returns for it."
            )

    def cut_out(self, frames: Iterable[Frame], count: int, progress: Progress) -> Iterator[Cutout]:
        """Yield the cut-outs of `count` frames in order, holding only a few at a time."""
        drafts = self.drafts(frames, count, progress)
        if self.settings.steady:
            held = steadied(drafts, lambda draft: draft.picture)
            return (draft.finish(self.settings, alpha) for draft, alpha in held)
        return (draft.finish(self.settings) for draft in drafts)

    def drafts(self, frames: Iterable[Frame], count: int, progress: Progress) -> Iterator[Draft]:
        """Yield the frames with their edges found, reading no further ahead than a chunk."""
        tasks = self._prepare_all(frames, count, never_back(progress))
        with enough_memory(SMALLER):
            for needs_network, run in groupby(tasks, key=lambda task: task.drawn is not None):
                if needs_network:
                    yield from (self._draft(task, square) for task, square in self._predict(run))
                else:
                    yield from map(self._draft, run)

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
        if settings.keep_alpha and not frame.is_empty:
            hint = alpha_to_keep(photo, frame, settings.invert)
            if frame.mask is not None and has_16_bits(frame.mask):  # or saving would round it
                photo = replace(photo, metadata=replace(photo.metadata, bits=16))
            notes = photo.notes + hint.notes + ((ONLY_COLOURS,) if self.model else ())
            return _Task(photo, hint, notes, progress, alpha=hint.mask)
        height, width, _ = photo.pixels.shape
        prompts = frame.mask, frame.trimap, frame.box, frame.points, frame.not_points
        hint = check_hint(height, width, *prompts, invert=settings.invert, in_batch=in_batch)
        notes = photo.notes + frame.notes
        if settings.key and not (frame.is_empty or hint.is_empty):
            alpha, colours, on_key = key_out(photo, hint, self.selector, settings, progress)
            notes += on_key + ((NO_MODEL,) if self.model else ())
            return _Task(photo, hint, notes, progress, alpha=alpha, colours=colours)
        if not frame.is_empty and (self.model is None or self.selector is not None):
            if not hint.is_given and is_cut_out(photo):
                notes += (KEPT,)
                return _Task(photo, hint, notes, progress, alpha=photo.alpha, colours=photo.pixels)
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

    def _draft(self, task: _Task, square: Tensor | None = None) -> Draft:
        """Find a task's edge, from the network's `square` alpha if it has one."""
        pixels, alpha, colours = task.photo.pixels, task.alpha, task.colours
        workspace = Workspace(resolve_device(self.device or pixels.device))
        if square is not None and not self.settings.refine:
            alpha, colours = resize_bilinear(square, *pixels.shape[:2]), pixels
        if alpha is None:
            with enough_memory("Make the image smaller, or the unknown region narrower."):
                alpha = self._edge(task, square, workspace)
        finishing = portion(task.progress, ALPHA_DONE, 1)
        return Draft(task.photo, alpha.to(pixels.device), colours, task.notes, workspace, finishing)

    def _edge(self, task: _Task, square: Tensor | None, workspace: Workspace) -> Tensor:
        pixels, hint = task.photo.pixels, task.hint
        if square is not None:
            lifting = portion(task.progress, NETWORK_DONE, ALPHA_DONE)
            return hint.keep_known(workspace.run(LIFT_ALPHA, square, pixels, progress=lifting))
        assert hint.plane is not None
        solver = SOLVE_TRIMAP if hint.mask is None else REFINE_MASK
        solving = portion(task.progress, 0, ALPHA_DONE)
        return workspace.run(solver, pixels, hint.plane, progress=solving)
