"""`weightsmith`: choose the subcommand, and turn expected failures into one line."""

from __future__ import annotations

import argparse
import io
import json
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..core.errors import WeightsmithError
from . import convert, dequantize, fit, inspect, kernels, matte, quantize

COMMANDS = {
    "matte": matte,
    "convert": convert,
    "dequantize": dequantize,
    "quantize": quantize,
    "inspect": inspect,
    "fit": fit,
    "kernels": kernels,
}
INTERRUPTED = 128 + signal.SIGINT


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="weightsmith",
        description="Open model checkpoints safely, inspect and convert them, and cut out photos.",
    )
    parser.add_argument("--version", action="version", version=f"weightsmith {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        # No abbreviations: a new option would break the scripts that used one.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a Windows console is not UTF-8
    arguments = build_parser().parse_args(argv)
    try:
        report = arguments.run(arguments)
    except WeightsmithError as error:
        print(f"weightsmith: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("weightsmith: interrupted.", file=sys.stderr)
        return INTERRUPTED
    if report is not None:  # under torchrun, only the first rank has one
        print(json.dumps(report.to_json(), indent=2) if arguments.json else report)
    return 0
