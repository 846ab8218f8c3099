"""Matting jobs as the frames of a clip, which are steadied and framed alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from ...core.errors import WeightsmithError
from ...core.progress import Progress, never_back, no_progress, nth_of
from ..cutout import Cutout
from ..drafts import Draft
from ..finish.steady import REACH, Picture, steady_alpha
from ..frames import Frame
from ..pipeline import Pipeline
from .jobs import Job


def in_natural_order(jobs: Sequence[Job]) -> list[Job]:
    """Sort by name, with frame 9 before frame 10."""

    def key(job: Job) -> list[str | int]:
        parts = re.split(r"([0-9]+)", str(job.image).casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(jobs, key=key)


class Clip:
    """Makes any job's cut-out, and holds only the frames around the last one.

    Frames that were done before still count as neighbours, so a resumed run writes the same files.
    A frame that fails is left out of its neighbours' reckoning.
    """

    def __init__(
        self, jobs: Sequence[Job], frame_of: Callable[[Job], Frame], pipeline: Pipeline
    ) -> None:
        self._jobs, self._frame_of, self._pipeline = jobs, frame_of, pipeline
        self._places = {job.output: place for place, job in enumerate(jobs)}
        self._drafts: dict[int, Draft | WeightsmithError] = {}

    def cutout(self, job: Job, progress: Progress) -> Cutout:
        settings, place = self._pipeline.settings, self._places[job.output]
        if not settings.steady:
            (cutout,) = self._pipeline.cut_out([self._frame_of(job)], 1, progress)
            return cutout
        window = range(max(0, place - REACH), min(len(self._jobs), place + REACH + 1))
        self._drafts = {near: self._drafts[near] for near in window if near in self._drafts}
        missing = [near for near in window if near not in self._drafts]
        progress = never_back(progress)
        for index, near in enumerate(missing):
            self._drafts[near] = self._draft(
                self._jobs[near], nth_of(progress, index, len(missing))
            )
        draft = self._drafts[place]
        if isinstance(draft, WeightsmithError):
            raise copy(draft)
        sides = range(window.start, place)[::-1], range(place + 1, window.stop)
        alpha = steady_alpha(draft.picture, *map(self._pictures, sides))
        return replace(draft, progress=no_progress).finish(settings, alpha)

    def cutouts(self, progress: Progress) -> Iterator[Cutout]:
        """Yield all that can be made. The others fail again when they are to be written."""
        for index, job in enumerate(self._jobs):
            with suppress(WeightsmithError):
                if not job.problem:
                    yield self.cutout(job, nth_of(progress, index, len(self._jobs)))

    def _draft(self, job: Job, progress: Progress) -> Draft | WeightsmithError:
        if job.problem:
            return job.problem
        try:
            (draft,) = self._pipeline.drafts([self._frame_of(job)], 1, progress)
        except WeightsmithError as error:
            return copy(error)  # without its traceback's tensors
        return draft

    def _pictures(self, places: range) -> list[Picture]:
        drafts = (self._drafts[place] for place in places)
        return [draft.picture for draft in drafts if isinstance(draft, Draft)]
