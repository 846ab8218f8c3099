"""Doing matting jobs one by one, past any that fail, and the report of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...core.errors import MattingError, PartlyDoneError, WeightsmithError, as_flag
from ...core.progress import Progress, no_progress, nth_of
from ...core.text import counted, escaped
from .jobs import Job

if TYPE_CHECKING:
    from ..sdmatte.model import SDMatte
    from ..select.segmenter import Segmenter

Work = Callable[[Job, Progress], tuple[str, ...]]
"""Writes a job's files and returns its warnings."""


@dataclass(frozen=True)
class MatteReport:
    model: SDMatte | None
    segmenter: Segmenter | None
    written: tuple[tuple[Job, tuple[str, ...]], ...]
    skipped: tuple[Job, ...]
    failed: tuple[Job, ...]

    def __str__(self) -> str:
        lines = [network.summary for network in (self.segmenter, self.model) if network]
        for job, notes in self.written:
            lines.append(f"Wrote {' and '.join(escaped(p) for p in (job.output, job.alpha) if p)}.")
            lines += notes
        if self.skipped:
            lines.append(f"Skipped {counted(len(self.skipped), 'photo')}, done before.")
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        return {
            "model": None if self.model is None else self.model.to_json(),
            "segmenter": None if self.segmenter is None else self.segmenter.to_json(),
            "results": [
                {
                    "image": str(job.image),
                    "output": str(job.output),
                    "alpha": None if job.alpha is None else str(job.alpha),
                    "notes": list(notes),
                }
                for job, notes in self.written
            ],
            "skipped": [str(job.image) for job in self.skipped],
            "failed": [{"image": str(job.image), "error": _failure(job)} for job in self.failed],
        }


def run_jobs(
    jobs: Sequence[Job],
    work: Work,
    model: SDMatte | None,
    segmenter: Segmenter | None,
    progress: Progress = no_progress,
) -> MatteReport:
    """Do the jobs that are not done. If any fail, raise at the end, with the report of the rest."""
    written, failed = [], [job for job in jobs if job.problem and not job.is_done]
    due = [job for job in jobs if not (job.problem or job.is_done)]
    for index, job in enumerate(due):
        try:
            written.append((job, work(job, nth_of(progress, index, len(due)))))
        except WeightsmithError as error:
            failed.append(replace(job, problem=copy(error)))  # without its traceback's tensors
    failed.sort(key=lambda job: job.image)
    skipped = tuple(job for job in jobs if job.is_done)
    report = MatteReport(model, segmenter, tuple(written), skipped, tuple(failed))
    if failed and len(jobs) == 1:
        raise MattingError(_failure(failed[0]))
    if failed:
        problems = "".join(f"\n  {_failure(job)}" for job in failed)
        raise PartlyDoneError(f"{len(failed):,} of {len(jobs):,} photos failed:{problems}", report)
    return report


def _failure(job: Job) -> str:
    """Word a job's problem for the command, under the file that it concerns."""
    assert job.problem is not None
    inputs = f"{job.image} with {job.prompt}" if job.prompt else job.image
    return f"{escaped(job.problem.path or inputs)}: {job.problem.explanation(as_flag)}"
