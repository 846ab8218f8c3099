"""Say whether a model fits a machine's memory, and what would make it fit."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ..analysis.fit.budget import KV_DTYPES
from ..analysis.fit.fitting import fit_model
from ..analysis.fit.report import FitReport
from .common.arguments import local_or_from_hub, size
from .common.html_page import add_html_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a weights file, a model folder or hf://OWNER/NAME")
    add("--vram", metavar="SIZE", type=size, help="of each GPU (default: what is free here)")
    add("--gpus", metavar="N", type=int, help="default: 1 with --vram, or else those here")
    add("--ram", metavar="SIZE", type=size, help="default: what is free here")
    add("--context", metavar="N", type=int, help="tokens (default: 32768, or the model's longest)")
    add("--kv-dtype", choices=KV_DTYPES, default="float16", help="the type of the KV cache")
    add("--no-cache", action="store_true", help="neither read nor write the cache of reports")
    add_html_arguments(parser, "fit")


def run(arguments: Namespace) -> FitReport:
    return fit_model(
        local_or_from_hub(arguments.path),
        vram=arguments.vram,
        gpus=arguments.gpus,
        ram=arguments.ram,
        context=arguments.context,
        kv_dtype=arguments.kv_dtype,
        cache=not arguments.no_cache,
    )
