"""Names that stay in their folder, and the checks on where an output goes."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

from .errors import Option, OutputError
from .inputs import was_read
from .text import format_bytes, quoted

REPLACE = Option("overwrite", "Or replace it with {}.")
ON_WINDOWS = sys.platform == "win32"
MAX_WINDOWS_PATH = 247  # of a folder, and 12 more of a file, unless long paths are turned on

_NOT_ON_WINDOWS = re.compile(
    r'[\0-\x1f<>:"|?*]|^(CON|PRN|AUX|NUL|(COM|LPT)[1-9])(?= *(\.|$))', re.IGNORECASE
)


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
        cause = str(error.strerror or error).rstrip(".")
        raise OutputError(path, f"cannot write this ({cause}).", _advice(error)) from error


def _advice(error: OSError) -> str:
    """Windows says "access is denied" of a file in use, and "not found" of too long a path."""
    if ON_WINDOWS and isinstance(error, PermissionError) and error.filename2:
        return "Close ComfyUI or whatever else has it open, and check that it is not read-only."
    if ON_WINDOWS and isinstance(error, FileNotFoundError):
        paths = [Path(name).absolute() for name in (error.filename, error.filename2) if name]
        if any(len(str(path)) > MAX_WINDOWS_PATH for path in paths):
            return "Windows limits a path to 260 characters. Choose a shorter one."
    return "Choose another place."


def check_name(path: Path) -> None:
    """Refuse a name that Windows would take for a device or a stream, or refuse after the work."""
    if not ON_WINDOWS:
        return
    for part in path.parts[bool(path.anchor) :]:
        if found := _NOT_ON_WINDOWS.search(part):
            raise OutputError(
                path, f"Windows allows no {quoted(found[0])} in a name.", "Rename it."
            )


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output path that would destroy something, before any work is done."""
    check_name(path)
    with writing(path):
        if not path.exists():
            return
        check_not_input(path, inputs)
    if not path.is_file():
        raise OutputError(path, "this is a folder or a device.", "Give the name of a file.")
    if not overwrite:
        raise OutputError(path, "the file exists.", "Choose another name.", REPLACE)


def check_not_input(path: Path, inputs: Iterable[Path] = ()) -> None:
    if was_read(path) or any(source.exists() and path.samefile(source) for source in inputs):
        problem = "this is also an input, and inputs are never changed."
        raise OutputError(path, problem, "Rename it.")


def check_free_space(path: Path, needed_bytes: int, on: Path) -> None:
    """Refuse the output `path` if it cannot fit on the disk of the folder `on`."""
    free_bytes = shutil.disk_usage(on).free
    if needed_bytes > free_bytes:
        raise OutputError(
            path,
            f"this needs {format_bytes(needed_bytes)} and the disk has {format_bytes(free_bytes)} "
            "free.",
            "Make room, or write to another disk.",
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
