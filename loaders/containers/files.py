"""Open one file of weights, whichever container it is."""

from __future__ import annotations

from pathlib import Path

from ...core.text import quoted
from ..checkpoint import Checkpoint
from ..reading.file_system import DISK, FileSystem
from ..reading.sniff import HEAD_BYTES, Container, identify
from ..reading.source import DamagedError, RefusedError, SourceFile, reading
from .safetensors import open_safetensors


def container_of(source: SourceFile) -> Container:
    with source.open() as file:
        return identify(file.read(HEAD_BYTES))


def open_file(path: Path, section: str | None = None, file_system: FileSystem = DISK) -> Checkpoint:
    """Open a safetensors file, a GGUF file or a pickle, with its names as they are stored."""
    source = file_system.source(path)
    container = container_of(source)
    with reading(path):
        # Only the reader that is needed is imported: each takes as long as a large header does.
        if container in ("zip", "pickle"):
            from .pickles.containers import open_pickle, open_zip

            return (open_zip if container == "zip" else open_pickle)(source, section)
        if container == "json":
            raise DamagedError("this is JSON, not weights.", "Download the file again.")
        refuse_section(section)
        if container == "gguf":
            from .gguf.file import open_gguf

            return open_gguf(source)
        return open_safetensors(source)


def refuse_section(section: str | None) -> None:
    """Refuse to look for a section in a file that is not a pickle."""
    if section:
        raise RefusedError(
            f"a safetensors or GGUF file has no sections, so none named {quoted(section)}.",
            "Leave the section out.",
        )
