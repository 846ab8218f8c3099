"""What the nodes' schemas are made of. Every widget here is optional, as new inputs must be.

Older ComfyUI lacks `search_aliases` and `advanced`. As keywords they would fail the whole pack.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from comfy_api.latest import io


def schema(*, search_aliases: Sequence[str], **fields: Any) -> io.Schema:
    """Return a schema that the node search also finds by `search_aliases`."""
    made = io.Schema(**fields)
    made.search_aliases = list(search_aliases)
    return made


def advanced(option: io.Input) -> io.Input:
    """Fold a rare option away."""
    option.extra_dict = {**option.extra_dict, "advanced": True}
    return option


def switch(name: str, default: bool, tooltip: str) -> io.Input:
    return io.Boolean.Input(name, default=default, optional=True, tooltip=tooltip)


def text(name: str, default: str, tooltip: str, **more: Any) -> io.Input:
    return io.String.Input(name, default=default, optional=True, tooltip=tooltip, **more)


def integer(name: str, default: int, least: int, most: int, tooltip: str, **more: Any) -> io.Input:
    limits = {"min": least, "max": most, **more}
    return io.Int.Input(name, default=default, optional=True, tooltip=tooltip, **limits)


def choice(name: str, default: str, options: Iterable[str], tooltip: str) -> io.Input:
    return io.Combo.Input(name, list(options), default=default, optional=True, tooltip=tooltip)
