"""Outputs that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import OutputError
from .text import format_bytes


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output path that would destroy something, before any work is done."""
    try:
        if not path.exists():
            return
        is_input = any(source.exists() and path.samefile(source) for source in inputs)
    except OSError as error:
        raise _cannot_write(path, error) from error
    if is_input:
        raise OutputError(path, "this is also an input, and inputs are never changed. Rename it.")
    if not path.is_file():
        raise OutputError(path, "this is a folder or a device. Give the name of a file.")
    if not overwrite:
        raise OutputError(path, "the file exists. Choose another name, or replace it with --force.")


@contextmanager
def atomic_write(path: Path, expected_bytes: int = 0) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only if the block ends without an exception."""
    partial = path.with_name(f".weightsmith-{uuid.uuid4().hex}.partial")
    new_folders: list[Path] = []
    try:
        new_folders = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        _check_free_space(path, expected_bytes)
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink(missing_ok=True)
            for folder in new_folders:
                folder.rmdir()
        if isinstance(error, OSError):
            raise _cannot_write(path, error) from error
        raise


def _check_free_space(path: Path, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(path.parent).free
    if needed_bytes > free_bytes:
        raise OutputError(
            path,
            f"this needs {format_bytes(needed_bytes)} and the disk has {format_bytes(free_bytes)} "
            "free. Make room, or write to another disk.",
        )


def _cannot_write(path: Path, error: OSError) -> OutputError:
    return OutputError(
        path, f"cannot write this file ({error.strerror or error}). Choose another place."
    )
