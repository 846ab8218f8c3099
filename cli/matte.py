"""Cut the subject out of photos, with SDMatte or with the built-in solver."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import MattingError
from ..matting.options import DEFAULT_SIZE, PRECISIONS, PROMPT_KINDS, VARIANTS
from .bar import progress_bar

if TYPE_CHECKING:
    from ..matting.jobs import MatteReport
    from ..matting.sdmatte.model import SDMatte

PASSED_TO_MATTE = "mask trimap box points prompt size transparent caption refine seed device"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", metavar="IMAGE", type=Path, nargs="+", help="the photos")
    add(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="the RGBA file to write (.png, .webp, .tif); a folder for several photos",
    )
    add("--alpha", metavar="FILE", help="also write the alpha as a 16-bit PNG (or into a folder)")
    add("--force", action="store_true", help="replace outputs that exist")
    add("--device", default="auto", help="auto, cpu, cuda:N or mps")

    add = parser.add_argument_group("the prompt").add_mutually_exclusive_group().add_argument
    add("--mask", metavar="FILE", type=Path, help="a rough mask; white is the subject")
    add("--trimap", metavar="FILE", type=Path, help="white subject, black background, grey unknown")
    add("--box", metavar="X0,Y0,X1,Y1", type=_numbers(4), help="in pixels; needs --model")
    add(
        "--point",
        metavar="X,Y",
        type=_numbers(2),
        action="append",
        dest="points",
        help="in pixels, up to ten times; needs --model",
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
    add("--dtype", choices=PRECISIONS, default="auto", help="auto is float32")
    add("--seed", metavar="N", type=int, default=0, help="for the points drawn from a mask")
    add(
        "--no-refine", action="store_false", dest="refine", help="give the network's alpha as it is"
    )


def run(arguments: Namespace) -> MatteReport:
    from ..matting.jobs import plan_jobs, run_jobs

    if arguments.model is None and (arguments.config or arguments.tokenizer):
        raise MattingError("--config and --tokenizer are for SDMatte. Give --model too.")
    options = {name: getattr(arguments, name) for name in PASSED_TO_MATTE.split()}
    jobs = plan_jobs(
        arguments.images, arguments.output, arguments.alpha, options, overwrite=arguments.force
    )
    model = _load_model(arguments) if arguments.model else None
    with progress_bar("Matting") as progress:
        return run_jobs(jobs, model, options, progress)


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
