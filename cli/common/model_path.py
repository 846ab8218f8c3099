"""The PATH of a command that needs only a model's headers."""

from __future__ import annotations

from ...loaders.checkpoint import Checkpoint
from ...loaders.hub.address import is_hub_path


def local_or_from_hub(path: str) -> str | Checkpoint:
    """Open an hf:// address. huggingface_hub is slow to import, so that happens only then."""
    if is_hub_path(path):
        from ...loaders.hub.opening import open_from_hub

        return open_from_hub(path)
    return path
