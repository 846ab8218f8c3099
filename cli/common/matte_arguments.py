"""The arguments of `matte`."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

from ...matting.options import DEFAULT_SIZE, PRECISIONS, PROMPT_KINDS, VARIANTS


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
    add(
        "--format",
        type=lambda text: text.lower().lstrip("."),
        choices=("png", "tif", "tiff", "webp", "jpg", "jpeg"),
        help="of the files written into a folder; png by default",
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
    add("--key", metavar="auto|COLOUR", help="remove a green or blue screen, and its spill")

    group = parser.add_argument_group("the segmenter", "Get one with: download sam2.1-tiny")
    add = group.add_mutually_exclusive_group().add_argument
    add("--segmenter", metavar="PATH", type=Path, help="SAM 2.1; by default the downloaded one")
    add("--no-segmenter", action="store_true", help="do not use the downloaded one")
    group.add_argument(
        "--candidate", metavar="N", type=int, default=0, help="1 or 2 for its other guesses"
    )

    add = parser.add_argument_group("the matte", "The controls apply in this order.").add_argument
    add(
        "--keep-alpha",
        action="store_true",
        help="take the image's own alpha, or --mask, as it is, and clean only the colours",
    )
    add("--steady", action="store_true", help="the photos are a clip: hold still edges still")
    for flag, metavar, default, text in (
        ("--black-point", "A", 0.0, "an alpha up to this becomes clear; from 0 to 1"),
        ("--white-point", "A", 1.0, "an alpha from this on becomes solid"),
        ("--fill-holes-up-to", "N", 0, "fill holes of up to N pixels"),
        ("--drop-islands-up-to", "N", 0, "drop separate parts of up to N pixels"),
        ("--choke", "N", 0.0, "move the edge in by N pixels, or out if N is negative"),
        ("--feather", "N", 0.0, "blur the edge by N pixels"),
    ):
        add(flag, metavar=metavar, type=type(default), default=default, help=text)

    add = parser.add_argument_group("the picture").add_argument
    add("--background", metavar="COLOUR|FILE", help="put it over this; .jpg can then be written")
    add("--keep-shadow", action="store_true", help="keep a real shadow as translucent black")
    add("--crop", action="store_true", help="crop to the subject")
    add("--canvas", metavar="WxH", type=_canvas, help="crop, scale to fit this size, and centre")
    add("--margin", metavar="N", type=int, help="crop, and leave N pixels around the subject")
    add("--same-framing", action="store_true", help="crop all photos alike, as --steady does too")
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
