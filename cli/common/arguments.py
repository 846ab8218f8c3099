"""What several commands take: a size such as 24G, and a model that may be on the hub."""

from __future__ import annotations

from argparse import ArgumentTypeError

from ...core.errors import WeightsmithError
from ...core.sizes import parse_size
from ...loaders.checkpoint import Checkpoint
from ...loaders.hub.address import is_hub_path


def local_or_from_hub(path: str) -> str | Checkpoint:
    """Open an hf:// address. huggingface_hub is slow to import, so that happens only then."""
    if is_hub_path(path):
        from ...loaders.hub.opening import open_from_hub

        return open_from_hub(path)
    return path


def size(text: str) -> int:
    try:
        return parse_size(text)
    except WeightsmithError as error:
        raise ArgumentTypeError(str(error)) from error
