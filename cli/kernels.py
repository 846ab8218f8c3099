"""Show which back end does each operation on this machine, and why the others do not."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ..core.report import Report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda:N or mps")


def run(arguments: Namespace) -> Report:
    from ..kernels.survey import survey_kernels
    from ..matting.operations import OPERATIONS

    return survey_kernels(arguments.device, OPERATIONS)
