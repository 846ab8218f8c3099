"""Cut the subject out of photos: by itself, by a box and clicks, or from a mask."""

from __future__ import annotations

import glob
import os
from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import MattingError
from ..core.progress import Progress
from ..matting.options import Settings
from .common.bar import progress_bar
from .common.matte_arguments import add_arguments as add_arguments

if TYPE_CHECKING:
    from ..matting.finish.composites import Framing
    from ..matting.frames import Frame
    from ..matting.pictures.clips import Clip
    from ..matting.pictures.images import Photo
    from ..matting.pictures.jobs import Job
    from ..matting.pictures.runs import MatteReport
    from ..matting.sdmatte.model import SDMatte
    from ..matting.select.segmenter import Segmenter


def run(arguments: Namespace) -> MatteReport:
    from ..kernels.devices import resolve_device
    from ..matting.finish.backgrounds import load_background
    from ..matting.finish.composites import Framing
    from ..matting.finish.framing import check_canvas
    from ..matting.pictures.clips import Clip, in_natural_order
    from ..matting.pictures.jobs import plan_jobs
    from ..matting.pictures.runs import run_jobs
    from ..matting.pipeline import Pipeline

    if arguments.model is None and (arguments.config or arguments.tokenizer):
        raise MattingError("--config and --tokenizer are for SDMatte.", "Give --model too.")
    if arguments.format in ("jpg", "jpeg") and arguments.background is None:
        raise MattingError("JPEG cannot hold the alpha.", "Give --background too, such as white.")
    if arguments.invert and not (arguments.mask or arguments.trimap):
        raise MattingError("--invert needs --mask or --trimap.", "Give one too.")
    if (arguments.mask or arguments.trimap) and (
        arguments.box or arguments.points or arguments.not_points
    ):
        arguments.usage_error("--mask and --trimap do not go with --box, --point or --not-point")
    crops = arguments.crop or arguments.canvas or arguments.margin is not None
    if arguments.same_framing and not crops:
        raise MattingError("--same-framing needs --crop, --canvas or --margin.", "Give one too.")
    settings = Settings(
        **{field.name: getattr(arguments, field.name) for field in fields(Settings)}
    )
    check_canvas(arguments.canvas, arguments.margin or 0)
    resolve_device(arguments.device)
    device, behind = resolve_device(arguments.solver_device), arguments.background
    background = None if behind is None else load_background(behind)
    jobs = plan_jobs(
        [match for path in arguments.images for match in _matches(path)],
        arguments.output,
        arguments.alpha,
        prompts=arguments.mask or arguments.trimap,
        background=Path(behind) if behind and os.path.isfile(behind) else None,  # noqa: PTH113
        opaque=background is not None,
        overwrite=arguments.force,
        skip_done=arguments.skip_done,
        format=arguments.format,
    )
    has_work = not all(job.is_done for job in jobs)
    segmenter = _load_segmenter(arguments) if has_work else None
    model = _load_model(arguments) if has_work and arguments.model else None
    jobs = in_natural_order(jobs) if settings.steady else jobs
    clip = Clip(jobs, partial(_frame, arguments), Pipeline(model, settings, device, segmenter))
    framing = Framing({}) if crops else None
    if crops and has_work and (arguments.same_framing or settings.steady):
        with progress_bar("Framing") as progress:
            framing = Framing.around(clip.cutouts(progress))
    work = partial(_write, arguments, clip, framing, background)
    with progress_bar("Matting") as progress:
        return run_jobs(jobs, work, model, segmenter, progress)


def _matches(path: Path) -> list[Path]:
    """Expand * and ?, which the shells of Windows leave to the program. Brackets are just text."""
    if os.path.lexists(path):
        return [path]
    found = glob.glob(str(path).replace("[", "[[]"))  # noqa: PTH207 (Path.glob takes no drive)
    return sorted(map(Path, found)) or [path]


def _frame(arguments: Namespace, job: Job) -> Frame:
    from ..matting.frames import Frame

    mask, trimap = (None, job.prompt) if arguments.trimap else (job.prompt, None)
    return Frame(job.image, mask, trimap, arguments.box, arguments.points, arguments.not_points)


def _write(
    arguments: Namespace,
    clip: Clip,
    framing: Framing | None,
    background: Photo | None,
    job: Job,
    progress: Progress,
) -> tuple[str, ...]:
    cutout = clip.cutout(job, progress)
    if framing is not None:
        cutout = framing.cropped(cutout, arguments.canvas, arguments.margin or 0)
    notes = cutout.save(
        job.output, alpha=job.alpha, background=background, overwrite=arguments.force
    )
    return cutout.notes + notes


def _load_segmenter(arguments: Namespace) -> Segmenter | None:
    from ..matting.download import downloaded_segmenter
    from ..matting.select.loading import load_segmenter

    if arguments.no_segmenter or arguments.keep_alpha or arguments.mask or arguments.trimap:
        return None
    if arguments.key and not (arguments.segmenter or arguments.candidate):
        return None
    path = arguments.segmenter or downloaded_segmenter()
    if path is None and not arguments.candidate:
        return None
    with progress_bar("Segmenter") as progress:
        return load_segmenter(path, device=arguments.device, progress=progress)


def _load_model(arguments: Namespace) -> SDMatte:
    from ..matting.sdmatte.loading import load_sdmatte

    with progress_bar(arguments.model.name) as progress:
        return load_sdmatte(
            arguments.model,
            config=arguments.config,
            variant=arguments.variant,
            tokenizer=arguments.tokenizer,
            device=arguments.device,
            dtype=arguments.dtype,
            progress=progress,
        )
