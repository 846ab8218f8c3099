"""Fetch a segmenter or SDMatte from Hugging Face. An interrupted download is resumed."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ..core.report import Report
from ..matting.options import RELEASED, USUAL_FOLDER
from .common.bar import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help=f"one of {', '.join(RELEASED)}; the suffix may be left out")
    add(
        "-o",
        "--output",
        metavar="DIR",
        default=USUAL_FOLDER,
        help="where to put it; by default a segmenter goes where matte finds it, and SDMatte here",
    )
    add("--force", action="store_true", help="replace the file if it exists")


def run(arguments: Namespace) -> Report:
    from ..matting.download import download_weights

    with progress_bar(arguments.name) as progress:
        return download_weights(
            arguments.name, arguments.output, overwrite=arguments.force, progress=progress
        )
