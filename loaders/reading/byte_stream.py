"""Bytes that can be read at any offset, as the seekable file that parsers such as zipfile take."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any


class ByteStream(io.RawIOBase):
    """`read_at(start, count)` is asked only for bytes within `size`, and may return fewer."""

    def __init__(self, size: int, read_at: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._read_at = read_at
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        if count <= 0:
            return 0
        data = self._read_at(self._position, count)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
