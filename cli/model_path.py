"""The PATH of a command that needs only a model's headers."""

from __future__ import annotations

from ..loaders.checkpoint import Checkpoint


def local_or_from_hub(path: str) -> str | Checkpoint:
    """Open an hf:// address. Its client is imported only then, because that takes 40 ms."""
    if path.lower().startswith("hf:/"):
        from ..loaders.hub import open_from_hub

        return open_from_hub(path)
    return path
