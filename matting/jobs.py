"""Matting from files to files: where each result goes, and what was written."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import ImageError, MattingError, OutputError
from ..core.progress import Progress, no_progress, nth_of
from .cutout import check_cutout_paths
from .pipeline import matte

if TYPE_CHECKING:
    from .sdmatte.model import SDMatte


@dataclass(frozen=True)
class Job:
    """One photo and its outputs. Once it is done, also its warnings."""

    image: Path
    output: Path
    alpha: Path | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class MatteReport:
    jobs: tuple[Job, ...]
    model: SDMatte | None

    def __str__(self) -> str:
        lines = [] if self.model is None else [self.model.summary]
        for job in self.jobs:
            lines.append(f"Wrote {job.output}" + (f" and {job.alpha}." if job.alpha else "."))
            lines += job.notes
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        return {
            "model": None if self.model is None else self.model.to_json(),
            "results": [
                {
                    "image": str(job.image),
                    "output": str(job.output),
                    "alpha": None if job.alpha is None else str(job.alpha),
                    "notes": list(job.notes),
                }
                for job in self.jobs
            ],
        }


def plan_jobs(
    images: Sequence[Path],
    output: str,
    alpha: str | None,
    options: Mapping[str, Any],
    *,
    overwrite: bool,
) -> list[Job]:
    """Name every output and check the names, before a model is loaded or anything is written."""

    def place(destination: str, image: Path) -> Path:
        is_folder = destination.endswith(("/", os.sep)) or os.path.isdir(destination)  # noqa: PTH112
        if len(images) > 1 and not is_folder and Path(destination).suffix:
            raise OutputError(destination, "several photos need a folder. End its name with '/'.")
        if len(images) > 1 or is_folder:
            return Path(destination, f"{image.stem}.png")
        return Path(destination)

    inputs = (*images, *(value for value in options.values() if isinstance(value, Path)))
    for path in inputs:
        if not os.path.isfile(path):  # noqa: PTH113
            raise ImageError(path, "there is no such file. Check the path.")
    jobs: dict[str, Job] = {}
    for image in images:
        job = Job(image, place(output, image), None if alpha is None else place(alpha, image))
        check_cutout_paths(job.output, job.alpha, overwrite=overwrite, inputs=inputs)
        other = jobs.setdefault(job.output.name.casefold(), job)
        if other is not job:
            raise OutputError(job.output, f"{other.image} and {image} both go here. Rename one.")
    return list(jobs.values())


def run_jobs(
    jobs: Sequence[Job],
    model: SDMatte | None,
    options: Mapping[str, Any],
    progress: Progress = no_progress,
) -> MatteReport:
    """Cut out each photo with the keyword `options` of `matte`."""
    done = []
    for index, job in enumerate(jobs):
        step = nth_of(progress, index, len(jobs))
        try:
            cutout = matte(job.image, model=model, progress=step, **options)
        except MattingError as error:
            given = (job.image, options.get("mask"), options.get("trimap"))
            raise MattingError(f"{' with '.join(str(p) for p in given if p)}: {error}") from error
        cutout.save(job.output, alpha=job.alpha, overwrite=True)
        done.append(replace(job, notes=cutout.notes))
    return MatteReport(tuple(done), model)
