"""A file on the hub as a `SourceFile`: its header is held, and the rest is fetched when read."""

from __future__ import annotations

import io
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from ...core.errors import CheckpointError
from ..containers.gguf.file import open_gguf
from ..containers.gguf.header import MAX_HEADER_BYTES
from ..containers.safetensors import LENGTH_BYTES
from ..reading.byte_stream import ByteStream
from ..reading.json_files import check_json_size
from ..reading.sniff import HEAD_BYTES, identify
from ..reading.source import RefusedError, SourceFile, TruncatedError, reading
from .client import HubClient

FIRST_GGUF_BYTES = 1 << 16  # holds a header without a vocabulary; doubled until one fits


@dataclass(frozen=True)
class HubFile(SourceFile):
    """`name` is its place in the repository. `head` is all of a JSON file, or at least a header."""

    client: HubClient
    name: str
    head: bytes = field(repr=False)

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        stream = ByteStream(self.size, self._held_or_fetched)
        # A larger buffer would fetch bytes that nobody asked for.
        with reading(self.path), io.BufferedReader(stream, buffer_size=1) as file:
            yield cast(io.BufferedReader, file)

    @contextmanager
    def map(self) -> Iterator[mmap.mmap]:
        """Give only the head, which is all that a parser of headers looks at."""
        with reading(self.path):
            yield cast(mmap.mmap, self.head)

    def fetch(self, start: int, count: int, *, may_skip: bool = False) -> bytes:
        data, file_bytes = self.client.read_part(self.name, start, count, may_skip=may_skip)
        if file_bytes != self.size:
            raise RefusedError("the file has changed since it was opened.", "Open it again.")
        return data

    def with_head(self, nbytes: int) -> HubFile:
        """Return the file with at least its first `nbytes` held."""
        missing = min(nbytes, self.size) - len(self.head)
        if missing <= 0:
            return self
        return replace(self, head=self.head + self.fetch(len(self.head), missing, may_skip=True))

    def _held_or_fetched(self, start: int, count: int) -> bytes:
        return self.head[start : start + count] or self.fetch(start, count)


def fetch_header(client: HubClient, name: str, path: Path) -> HubFile:
    """Fetch what opening a file needs. `path` is how messages name it."""
    if name.lower().endswith(".json"):
        text = client.read_json(name)
        return HubFile(path, len(text), 0, client, name, text)
    head, file_bytes = client.read_part(name, 0, HEAD_BYTES)
    file = HubFile(path, file_bytes, 0, client, name, head)
    container = identify(file.head)
    if container in ("zip", "pickle"):
        raise RefusedError(
            "this is a PyTorch pickle, which has no header that lists its tensors.",
            "Give a safetensors or GGUF release, or download the model and open that.",
        )
    if container == "gguf":
        return _with_gguf_header(file)
    if container == "json":
        raise RefusedError("this is JSON, not weights.", "Check the name and HF_ENDPOINT.")
    header_bytes = int.from_bytes(file.head[:LENGTH_BYTES], "little")
    check_json_size(header_bytes, "header")
    data_start = LENGTH_BYTES + header_bytes
    return file.with_head(data_start) if data_start <= file.size else file


def _with_gguf_header(file: HubFile) -> HubFile:
    """A GGUF header does not state its length, so fetch more until the parser has enough."""
    file = file.with_head(FIRST_GGUF_BYTES)
    while len(file.head) < min(file.size, MAX_HEADER_BYTES) and _ends_within_header(file):
        file = file.with_head(min(2 * len(file.head), MAX_HEADER_BYTES))
    return file


def _ends_within_header(file: HubFile) -> bool:
    try:
        open_gguf(replace(file, size=sys.maxsize))  # so that only the header can be cut short
    except CheckpointError as error:
        return isinstance(error.__cause__, TruncatedError)
    return False
