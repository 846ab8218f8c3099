"""Schema options that older ComfyUI lacks. As keywords they would fail the whole pack there."""

from __future__ import annotations

from collections.abc import Sequence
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
