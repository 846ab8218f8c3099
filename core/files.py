"""Names that stay in their folder, and outputs that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from .errors import OutputError
from .text import format_bytes

REPLACE_ADVICE = "Choose another name, or replace it with --force (in Python, overwrite=True)."


def leaves_folder(name: str) -> bool:
    """Tell whether a name from a file or a workflow leads out of its folder, on any system."""
    path = PureWindowsPath(name)  # knows both separators, and drives
    return bool(path.anchor) or ".." in path.parts or "\0" in name


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report what the system refuses as an OutputError that names `path`."""
    try:
        yield
    except OSError as error:
        problem = f"cannot write this ({error.strerror or error}). Choose another place."
        raise OutputError(path, problem) from error


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output path that would destroy something, before any work is done."""
    with writing(path):
        if not path.exists():
            return
        is_input = any(source.exists() and path.samefile(source) for source in inputs)
    if is_input:
        raise OutputError(path, "this is also an input, and inputs are never changed. Rename it.")
    if not path.is_file():
        raise OutputError(path, "this is a folder or a device. Give the name of a file.")
    if not overwrite:
        raise OutputError(path, f"the file exists. {REPLACE_ADVICE}")


def check_free_space(path: Path, needed_bytes: int, on: Path) -> None:
    """Refuse the output `path` if it cannot fit on the disk of the folder `on`."""
    free_bytes = shutil.disk_usage(on).free
    if needed_bytes > free_bytes:
        raise OutputError(
            path,
            f"this needs {format_bytes(needed_bytes)} and the disk has {format_bytes(free_bytes)} "
            "free. Make room, or write to another disk.",
        )


@contextmanager
def parents_of(path: Path) -> Iterator[None]:
    """Make the folders above `path`, and remove them again if the block fails and leaves none."""
    with writing(path):
        new_folders = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()
        raise


@contextmanager
def atomic_write(path: Path, expected_bytes: int = 0) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only if the block ends without an exception."""
    partial = path.with_name(f".weightsmith-{os.urandom(16).hex()}.partial")
    with parents_of(path), writing(path):
        check_free_space(path, expected_bytes, on=path.parent)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
