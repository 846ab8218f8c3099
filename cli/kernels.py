"""Show which back end serves what on this machine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..kernels.survey import KernelReport


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda:N")


def run(arguments: Namespace) -> KernelReport:
    from ..kernels.survey import survey_kernels

    return survey_kernels(arguments.device)
