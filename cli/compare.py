"""Say how two checkpoints differ, or where one holds NaN or infinity."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..convert.compare.report import IDENTICAL, SAME, CompareReport
from ..core.errors import PartlyDoneError
from ..loaders.opening import open_checkpoint
from .common.bar import progress_bar
from .common.html_page import add_html_arguments
from .common.output import import_torch

REQUIREMENTS: dict[str, Callable[[CompareReport], bool]] = {
    "finite": lambda report: not report.not_finite,
    "same": lambda report: report.verdict in (SAME, IDENTICAL),
    "identical": lambda report: report.verdict == IDENTICAL,
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", type=Path, help="a weights file or a model folder: the original")
    add("b", metavar="B", type=Path, nargs="?", help="another; without it, A is searched for NaN")
    add("--section-a", metavar="NAME", help="the part of a pickle to take as A, such as model")
    add("--section-b", metavar="NAME", help="the part to take as B, such as model_ema")
    add(
        "--require",
        choices=REQUIREMENTS,
        help="exit with 1 unless all values are finite, or the two are the same up to precision, "
        "or identical",
    )
    add_html_arguments(parser, "compare")
    parser.set_defaults(run=partial(_run_and_require, parser.get_default("run")))


def run(arguments: Namespace) -> CompareReport:
    if arguments.b is None and (arguments.section_b or arguments.require in (SAME, IDENTICAL)):
        arguments.usage_error("give a B to compare A with")
    a = open_checkpoint(arguments.a, section=arguments.section_a)
    b = arguments.b and open_checkpoint(arguments.b, section=arguments.section_b)
    import_torch()
    from ..convert.compare.job import compare

    with progress_bar(arguments.a.name) as progress:
        return compare(a, b, progress=progress)


def _run_and_require(
    run: Callable[[Namespace], CompareReport], arguments: Namespace
) -> CompareReport:
    """Fail only once the page is written, which is when it is needed most."""
    report = run(arguments)
    if arguments.require and not REQUIREMENTS[arguments.require](report):
        raise PartlyDoneError(f"--require {arguments.require} is not met.", report)
    return report
