"""A large file that is written by another thread while its next bytes are computed.

Where the system allows it, whole blocks go straight to the disk. Copying them into the page cache
takes more of the CPU than decoding them does, and the final `fsync` would wait for them anyway.
"""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 4_096  # a direct write starts and ends at a multiple, in the file and in memory
BUFFER_BYTES = 4 << 20
BUFFER_COUNT = 4

Buffer = NDArray[np.uint8]


@contextmanager
def in_background(file: BinaryIO) -> Iterator[BackgroundFile]:
    """Write a new file through buffers. All is written, or has failed, when the block ends."""
    with ExitStack() as stack:
        direct = None
        with suppress(AttributeError, OSError):  # not on Windows, macOS and some file systems
            direct = os.open(file.name, os.O_WRONLY | os.O_DIRECT)
            stack.callback(os.close, direct)
        background = BackgroundFile(file, direct, stack.enter_context(ThreadPoolExecutor(1)))
        yield background
        background.finish()


class BackgroundFile:
    def __init__(self, file: BinaryIO, direct: int | None, thread: ThreadPoolExecutor) -> None:
        self._file, self._direct, self._thread = file, direct, thread
        memory = np.empty(BUFFER_COUNT * BUFFER_BYTES + BLOCK_BYTES, np.uint8)
        aligned = memory[-memory.ctypes.data % BLOCK_BYTES :][: BUFFER_COUNT * BUFFER_BYTES]
        self._buffer, *self._unused = aligned.reshape(BUFFER_COUNT, -1)
        self._writes: deque[Future[Buffer]] = deque()
        # The file's bytes from start to end are in the buffer, which begins with start's block.
        self._start = self._end = 0

    def seek(self, position: int) -> None:
        if position != self._end:
            self._send()
            self._start = self._end = position

    def write(self, data: bytes | memoryview) -> int:
        rest = np.frombuffer(data, np.uint8)
        count = len(rest)
        while len(rest):
            room = self._buffer[self._end - _block_of(self._start) :]
            part, rest = rest[: len(room)], rest[len(room) :]
            room[: len(part)] = part
            self._end += len(part)
            if len(part) == len(room):
                self._send()
        return count

    def finish(self) -> None:
        self._send()
        for write in self._writes:
            write.result()

    def _send(self) -> None:
        if self._start < self._end:
            self._writes.append(
                self._thread.submit(self._put, self._buffer, self._start, self._end)
            )
            self._buffer = self._unused.pop() if self._unused else self._writes.popleft().result()
            self._start = self._end

    def _put(self, buffer: Buffer, start: int, end: int) -> Buffer:
        """Write the whole blocks directly, and what is before and after them the usual way."""
        origin = _block_of(start)
        first = done = min(_block_of(start + BLOCK_BYTES - 1), end)
        if self._direct is not None and first < _block_of(end):
            try:
                blocks = buffer[first - origin : _block_of(end) - origin]
                done += os.pwrite(self._direct, blocks.data, first)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                    raise
                self._direct = None  # this file system wants other blocks, or none
        for begin, stop in (start, first), (done, end):
            if begin < stop:
                self._file.seek(begin)
                self._file.write(buffer[begin - origin : stop - origin].data)
                self._file.flush()
        return buffer


def _block_of(position: int) -> int:
    return position - position % BLOCK_BYTES
