"""Byte strings inside a pickle, as blobs.

Protocol 2, which torch.save uses, has no bytes type. It writes `_codecs.encode(text, "latin1")`,
so array data lies in the file as UTF-8 text of one character per byte.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...reading.source import Blob, MalformedError, checked_slice, copy_range, read_range, reading
from .values import Placeholder, Span

CHUNK_BYTES = 4 << 20


def as_blob(value: object, pickle: Blob, path: Path) -> Blob:
    """Return the bytes that an unpickled value stands for."""
    for wrapper in ("bytearray", "bytes", "encode"):
        if isinstance(value, Placeholder) and value.name == wrapper:
            value = value.args[0] if value.args else b""
    if isinstance(value, Span):
        raw = checked_slice(pickle, value.offset, value.size)
        return _Latin1Text(raw, path) if value.is_text else raw
    if isinstance(value, (bytes, str)):
        return _Inline(value, path)
    raise MalformedError("its data is not a byte string")


def read_head(blob: Blob, count: int) -> bytes:
    """Return the first bytes of a blob from `as_blob`: at least `count`, if it has them."""
    if isinstance(blob, _Latin1Text):
        return _to_bytes(read_range(blob.utf8, 0, 2 * count).decode("utf-8", "ignore"))
    return read_range(blob, 0, count)


@dataclass(frozen=True)
class _Inline:
    value: bytes | str
    path: Path

    @property
    def size(self) -> int:
        return len(self.value)

    def read_into(self, buffer: memoryview, start: int) -> None:
        part = self.value[start : start + len(buffer)]
        with reading(self.path):
            buffer[:] = part if isinstance(part, bytes) else _to_bytes(part)


@dataclass(frozen=True)
class _Latin1Text:
    utf8: Blob
    path: Path

    @property
    def size(self) -> int:
        """An upper bound: the true size is known only by decoding."""
        return self.utf8.size

    def read_into(self, buffer: memoryview, start: int) -> None:
        with reading(self.path):
            if not copy_range(self._chunks(), buffer, start):
                raise MalformedError("an array holds fewer bytes than its shape needs")

    def _chunks(self) -> Iterator[bytes]:
        starts = range(0, self.utf8.size, CHUNK_BYTES)
        encoded = (read_range(self.utf8, start, CHUNK_BYTES) for start in starts)
        return map(_to_bytes, codecs.iterdecode(encoded, "utf-8", "replace"))


def _to_bytes(text: str) -> bytes:
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError as error:
        raise MalformedError("an array's data is not a byte string") from error
