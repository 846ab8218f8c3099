"""`weightsmith`: choose the subcommand, and turn expected failures into one line."""

from __future__ import annotations

import argparse
import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from .. import __version__
from ..core.errors import PartlyDoneError, WeightsmithError, as_flag
from ..core.inputs import watching_reads
from ..core.report import Report
from .common.process import Stopped, complain, explaining_no_memory, show, stopping_like_ctrl_c

COMMANDS = (
    "matte",
    "convert",
    "dequantize",
    "quantize",
    "merge-lora",
    "inspect",
    "compare",
    "fit",
    "plan",
    "reshard",
    "download",
    "kernels",
)


def build_parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="weightsmith",
        description="Open model checkpoints safely, inspect and convert them, and cut out photos.",
    )
    parser.add_argument("--version", action="version", version=f"weightsmith {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name in names:
        module = importlib.import_module(f".{name.replace('-', '_')}", __package__)
        # No abbreviations: a new option would break the scripts that used one.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=module.run, usage_error=command.error)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a Windows console is not UTF-8
    words = sys.argv[1:] if argv is None else argv
    if sys.platform == "win32":  # its shells leave ~ to the program
        words = [os.path.expanduser(w) if w[:2] in ("~/", "~\\") else w for w in words]  # noqa: PTH111
    chosen = [word for word in words[:1] if word in COMMANDS]  # the others need not be imported
    arguments = argparse.Namespace()
    try:
        with stopping_like_ctrl_c(), explaining_no_memory():
            try:
                arguments = build_parser(chosen or COMMANDS).parse_args(words)
            finally:
                show("")  # --help and --version
            _run(arguments)
    except WeightsmithError as error:
        complain(error.message(partial(_flag, arguments)))
        return 1
    except KeyboardInterrupt as error:
        complain("interrupted.")
        return 128 + (error.number if isinstance(error, Stopped) else signal.SIGINT)
    return 0


def _run(arguments: argparse.Namespace) -> None:
    may_replace = getattr(arguments, "force", False)
    try:
        with watching_reads() if may_replace else nullcontext():
            report = arguments.run(arguments)
    except PartlyDoneError as error:
        _show(error.report, arguments.json)
        raise
    if report is not None:  # under torchrun, only the first rank has one
        _show(report, arguments.json)


def _show(report: Report, as_json: bool) -> None:
    show(f"{json.dumps(report.to_json(), indent=2) if as_json else report}\n")


def _flag(arguments: argparse.Namespace, option: str) -> str | None:
    """Spell an option, if this command has it."""
    flag = as_flag(option)
    return flag if flag[2:].replace("-", "_") in arguments else None
