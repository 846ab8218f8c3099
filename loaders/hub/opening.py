"""`open_from_hub`: a model on the Hugging Face Hub as a checkpoint, from its headers alone."""

from __future__ import annotations

from dataclasses import replace

from ...core.errors import CheckpointError
from ..checkpoint import Checkpoint
from ..opening import open_in
from ..reading.source import DamagedError, MalformedError, reading
from .address import parse_address
from .repository import Repository


def open_from_hub(text: str) -> Checkpoint:
    """Open `hf://OWNER/NAME[@REVISION][/FOLDER or /FILE]`, choosing its files as on disk.

    Reading a tensor fetches that tensor. The result has no `files`. Raises CheckpointError.
    """
    address = parse_address(text)
    try:
        with reading(address.path):
            checkpoint = open_in(Repository(address), address.path)
    except CheckpointError as error:
        if isinstance(error.__cause__, (DamagedError, MalformedError)):
            error.advice = (
                "The server's copy is at fault. Try another revision, or check HF_ENDPOINT."
            )
        raise
    return replace(checkpoint, path=address.path, files=())
