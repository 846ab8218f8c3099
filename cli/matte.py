"""Cut the subject out of photos: by itself, by a box and clicks, or from a mask."""

from __future__ import annotations

import glob
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import MattingError
from ..core.progress import Progress
from ..matting.options import DEFAULT_SIZE, PRECISIONS, PROMPT_KINDS, VARIANTS, Settings
from .common.bar import progress_bar

if TYPE_CHECKING:
    from ..matting.pictures.images import Photo
    from ..matting.pictures.jobs import Job
    from ..matting.pictures.runs import MatteReport
    from ..matting.pipeline import Pipeline
    from ..matting.sdmatte.model import SDMatte
    from ..matting.select.segmenter import Segmenter


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", metavar="IMAGE", type=Path, nargs="+", help="photos, or folders of them")
    add(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="the RGBA file to write (.png, .webp, .tif); a folder for several photos",
    )
    add("--alpha", metavar="FILE", help="also write the alpha as a 16-bit PNG (or into a folder)")
    add("--force", action="store_true", help="replace outputs that exist")
    add("--skip-done", action="store_true", help="leave out the photos whose outputs exist")
    add("--device", default="auto", help="for the networks: auto, cpu, cuda:N or mps")
    add("--solver-device", metavar="DEVICE", default="cpu", help="for the solver and the filters")

    group = parser.add_argument_group(
        "the prompt",
        "A mask, a trimap, or any of a box and points. With none, the segmenter finds the main "
        "subject; without one, the photo needs a plain backdrop. A folder of masks or trimaps is "
        "paired with the photos by name.",
    )
    group.add_argument("--invert", action="store_true", help="black is the subject, not white")
    add = group.add_mutually_exclusive_group().add_argument
    add("--mask", metavar="FILE", type=Path, help="a rough mask; white is the subject")
    add("--trimap", metavar="FILE", type=Path, help="white subject, black background, grey unknown")
    add = group.add_argument
    add("--box", metavar="X0,Y0,X1,Y1", type=_numbers(4), help="around the subject, in pixels")
    for flag, dest, where in ("--point", "points", "on"), ("--not-point", "not_points", "off"):
        text = f"a pixel {where} the subject; may be repeated"
        add(flag, metavar="X,Y", type=_numbers(2), action="append", dest=dest, help=text)
    add("--fill-holes", action="store_true", help="keep all that the found subject encloses")

    group = parser.add_argument_group("the segmenter", "Get one with: download sam2.1-tiny")
    add = group.add_mutually_exclusive_group().add_argument
    add("--segmenter", metavar="PATH", type=Path, help="SAM 2.1; by default the downloaded one")
    add("--no-segmenter", action="store_true", help="do not use the downloaded one")
    group.add_argument(
        "--candidate", metavar="N", type=int, default=0, help="1 or 2 for its other guesses"
    )

    add = parser.add_argument_group("the picture").add_argument
    add("--background", metavar="COLOUR|FILE", help="put it over this; .jpg can then be written")
    add("--crop", action="store_true", help="crop to the subject")
    add("--canvas", metavar="WxH", type=_canvas, help="crop, scale to fit this size, and centre")
    add("--margin", metavar="N", type=int, help="crop, and leave N pixels around the subject")
    add(
        "--no-decontaminate",
        action="store_false",
        dest="decontaminate",
        help="keep the photo's own colours in soft edges",
    )

    add = parser.add_argument_group("SDMatte").add_argument
    add("--model", metavar="FILE", type=Path, help="its weights; without them the solver runs")
    add("--prompt", choices=PROMPT_KINDS, default="mask", help="what a mask or trimap becomes")
    add("--size", metavar="N", type=int, default=DEFAULT_SIZE, help="the side that it works at")
    add("--transparent", action="store_true", help="the subject is glass, smoke or the like")
    add("--caption", metavar="TEXT", default="", help="words for the subject; needs --tokenizer")
    add("--tokenizer", metavar="DIR", type=Path, help="CLIP's vocab.json and merges.txt")
    add("--config", metavar="DIR", type=Path, help="configs, for other than the released sizes")
    add("--variant", choices=VARIANTS, default="auto", help="auto goes by the file's name")
    add("--dtype", choices=PRECISIONS, default="auto", help="auto is float16 on a GPU")
    add("--seed", metavar="N", type=int, default=0, help="for the points drawn from a mask")
    add(
        "--no-refine", action="store_false", dest="refine", help="give the network's alpha as it is"
    )


def run(arguments: Namespace) -> MatteReport:
    from ..kernels.devices import resolve_device
    from ..matting.finish.backgrounds import load_background
    from ..matting.finish.framing import check_canvas
    from ..matting.pictures.jobs import plan_jobs
    from ..matting.pictures.runs import run_jobs
    from ..matting.pipeline import Pipeline

    if arguments.model is None and (arguments.config or arguments.tokenizer):
        raise MattingError("--config and --tokenizer are for SDMatte.", "Give --model too.")
    if arguments.invert and not (arguments.mask or arguments.trimap):
        raise MattingError("--invert needs --mask or --trimap.", "Give one too.")
    if (arguments.mask or arguments.trimap) and (
        arguments.box or arguments.points or arguments.not_points
    ):
        arguments.usage_error("--mask and --trimap do not go with --box, --point or --not-point")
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
    )
    has_work = not all(job.is_done for job in jobs)
    segmenter = _load_segmenter(arguments) if has_work else None
    model = _load_model(arguments) if has_work and arguments.model else None
    work = partial(_write, arguments, Pipeline(model, settings, device, segmenter), background)
    with progress_bar("Matting") as progress:
        return run_jobs(jobs, work, model, segmenter, progress)


def _matches(path: Path) -> list[Path]:
    """Expand * and ?, which the shells of Windows leave to the program. Brackets are just text."""
    if os.path.lexists(path):
        return [path]
    found = glob.glob(str(path).replace("[", "[[]"))  # noqa: PTH207 (Path.glob takes no drive)
    return sorted(map(Path, found)) or [path]


def _write(
    arguments: Namespace, pipeline: Pipeline, background: Photo | None, job: Job, progress: Progress
) -> tuple[str, ...]:
    from ..matting.frames import Frame

    mask, trimap = (None, job.prompt) if arguments.trimap else (job.prompt, None)
    frame = Frame(job.image, mask, trimap, arguments.box, arguments.points, arguments.not_points)
    (cutout,) = pipeline.cut_out([frame], 1, progress)
    if arguments.crop or arguments.canvas or arguments.margin is not None:
        cutout = cutout.cropped(arguments.canvas, arguments.margin or 0)
    cutout.save(job.output, alpha=job.alpha, background=background, overwrite=arguments.force)
    return cutout.notes


def _load_segmenter(arguments: Namespace) -> Segmenter | None:
    from ..matting.download import downloaded_segmenter
    from ..matting.select.loading import load_segmenter

    if arguments.no_segmenter or arguments.mask or arguments.trimap:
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


def _canvas(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[x×,*]\s*([0-9]{1,9})\s*)?", text, re.IGNORECASE)
    if sides is None:
        raise ArgumentTypeError(f"{text!r} is not a size in pixels, such as 2000x1500")
    return int(sides[1]), int(sides[2] or sides[1])


def _numbers(count: int) -> Callable[[str], tuple[float, ...]]:
    def parse(text: str) -> tuple[float, ...]:
        try:
            numbers = tuple(map(float, text.strip("()[] ").split(",")))
        except ValueError:
            numbers = ()
        if len(numbers) != count:
            raise ArgumentTypeError(f"{text!r} is not {count} numbers with commas between them")
        return numbers

    return parse
