"""Where bytes lie: a file that is opened anew for each read, and ranges within it."""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple, Protocol

from ...core.errors import CheckpointError, WeightsmithError
from ...core.text import quoted


class MalformedError(Exception):
    """Content that breaks its format. `reading` adds the path and the next step."""


class RefusedError(WeightsmithError):
    """Content that is sound but not supported. `reading` adds the path."""


class DamagedError(RefusedError):
    """Files that are not what their writer saved, so that a fresh copy would help."""


class TruncatedError(DamagedError):
    """Content that ends too early."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever goes wrong with a file as a CheckpointError that names it."""
    try:
        yield
    except MalformedError as error:
        raise CheckpointError(
            path, f"the file is corrupt: {error}.", "Download or save it again."
        ) from error
    except RefusedError as error:
        raise CheckpointError(path, error.problem, error.advice, error.option) from error
    except FileNotFoundError as error:
        is_on_hub = path.parts[:1] == ("hf:",)
        only_some = "Only inspect, fit and plan take hf://; download it."
        advice = only_some if is_on_hub else "Check the path."
        raise CheckpointError(path, "there is no such file or folder.", advice) from error
    except OSError as error:
        raise CheckpointError(
            path,
            f"cannot read this ({error.strerror or error}).",
            "Check the path and permissions.",
        ) from error


@contextmanager
def about_tensor(name: str) -> Iterator[None]:
    """Put a tensor's name in front of what is wrong with it."""
    try:
        yield
    except MalformedError as error:
        raise MalformedError(f"tensor {quoted(name)}: {error}") from error
    except RefusedError as error:
        raise type(error)(f"tensor {quoted(name)}: {error.problem}", error.advice) from error


def truncated(detail: str) -> TruncatedError:
    """Describe a file that ends too early."""
    return TruncatedError(f"the file is truncated: {detail}.", "Download or copy it again.")


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when its checkpoint was opened."""

    path: Path
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: Path) -> SourceFile:
        with reading(path):
            try:
                status = path.stat()
            except ValueError as error:  # a name that no file can have
                raise FileNotFoundError from error
            if not stat.S_ISREG(status.st_mode):
                raise RefusedError("this is a folder, a pipe or a device.", "Give a file.")
        return cls(path, status.st_size, status.st_mtime_ns)

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """Open the file, unless it has changed and the offsets taken from it mean nothing."""
        with reading(self.path), self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
                raise RefusedError("the file has changed since it was opened.", "Open it again.")
            yield file

    @contextmanager
    def map(self) -> Iterator[mmap.mmap]:
        """Map the file, for a parser that hops over most of it."""
        with self.open() as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data

    def read_into(self, buffer: memoryview, start: int) -> None:
        with self.open() as file:
            file.seek(start)
            fill(buffer, file)


class Blob(Protocol):
    """Bytes of known size that can be read in parts."""

    @property
    def size(self) -> int: ...

    def read_into(self, buffer: memoryview, start: int) -> None:
        """Fill `buffer` with the bytes from `start` on."""


class Slice(NamedTuple):
    """A part of another blob."""

    whole: Blob
    offset: int
    size: int

    def read_into(self, buffer: memoryview, start: int) -> None:
        self.whole.read_into(buffer, self.offset + start)


def checked_slice(whole: Blob, offset: int, size: int) -> Slice:
    if offset + size > whole.size:
        raise truncated(f"a storage ends at byte {offset + size:,} of {whole.size:,}")
    return Slice(whole, offset, size)


def read_range(blob: Blob, start: int, count: int) -> bytes:
    """Return up to `count` bytes of a blob."""
    buffer = bytearray(max(0, min(count, blob.size - start)))
    blob.read_into(memoryview(buffer), start)
    return bytes(buffer)


def fill(buffer: memoryview, file: BufferedReader) -> None:
    """Read exactly as many bytes as `buffer` holds."""
    if file.readinto(buffer) != len(buffer):
        raise truncated("it ends in the middle of a tensor")


def copy_range(chunks: Iterable[bytes], buffer: memoryview, start: int) -> bool:
    """Fill `buffer` from byte `start` of a stream, and tell whether the stream was long enough."""
    for chunk in chunks:
        part = memoryview(chunk)[start : start + len(buffer)]
        buffer[: len(part)] = part
        buffer, start = buffer[len(part) :], max(0, start - len(chunk))
        if not buffer:
            break
    return not buffer
