"""Say what a file is, and count its parameters, bytes, experts and KV cache, from its headers."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import Any

from ..analysis.inspect.inspection import DEFAULT_CONTEXT, ModelReport, clear_cache, inspect_model
from ..core.text import counted
from .common.arguments import local_or_from_hub
from .common.html_page import add_html_arguments


@dataclass(frozen=True)
class Cleared:
    reports: int

    def __str__(self) -> str:
        return f"Removed {counted(self.reports, 'report')} from the cache."

    def to_json(self) -> dict[str, Any]:
        return {"removed_reports": self.reports}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", nargs="?", help="a weights file, a model folder or hf://OWNER/NAME")
    add(
        "--context",
        metavar="N",
        type=int,
        default=DEFAULT_CONTEXT,
        help="the tokens at which to size the KV cache (default: %(default)s)",
    )
    add("--section", metavar="NAME", help="the part of a pickle to take, such as model_ema")
    add("--no-cache", action="store_true", help="neither read nor write the cache of reports")
    add("--clear-cache", action="store_true", help="empty that cache first; PATH is then optional")
    add_html_arguments(parser, "inspect")


def run(arguments: Namespace) -> ModelReport | Cleared:
    if arguments.clear_cache:
        cleared = Cleared(clear_cache())
        if arguments.path is None and arguments.html is None:
            return cleared
    if not arguments.path:
        arguments.usage_error("give a PATH" if arguments.html else "give a PATH, or --clear-cache")
    return inspect_model(
        local_or_from_hub(arguments.path),
        context=arguments.context,
        cache=not arguments.no_cache,
        section=arguments.section,
    )
