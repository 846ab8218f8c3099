"""Outputs, files and folders alike, that appear whole or not at all.

An output is built in a hidden folder beside its place, which holds:

    lock    held while a run lives, so that a second run is refused and a dead one is known
    new     the output, which takes its name by one rename
    old     the folder that it replaces, for the moment between two renames
    job     the fingerprint of a job that a later run may carry on
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from . import files
from .errors import OutputError
from .files import REPLACE, check_free_space, check_not_input, parents_of, writing

FOLDER_NAME = ".weightsmith-{}.partial"
RENAME_PAUSES_SECONDS = (0.05, 0.15, 0.3, 0.5, 1.0, 1.0, 2.0)


class Stage:
    """Where the output `path` is built. `target` is its real place, if that is another."""

    def __init__(self, path: Path, target: Path | None = None) -> None:
        self.path, self.target = path, target or path
        key = hashlib.sha256(os.fsencode(os.path.normcase(self.target.name))).hexdigest()[:12]
        self.folder = self.target.with_name(FOLDER_NAME.format(key))
        self.new = self.folder / "new"
        self.is_kept = False
        """Set this to leave what is finished for a later run of the same job."""

    @contextmanager
    def held(self, job: str = "") -> Iterator[Stage]:
        """Take the stage for this run. It is empty, unless the same `job` left work on it."""
        with parents_of(self.target), writing(self.path), ExitStack() as cleanup:
            _remove_dead_stages(self.folder.parent)
            self.folder.mkdir(exist_ok=True)
            if not _lock(self.folder, cleanup):
                problem = "another run is writing this."
                raise OutputError(self.path, problem, "Wait for it, or choose another name.")
            try:
                self._clear_unless(job)
                yield self
            finally:
                if not self.is_kept:
                    _remove(self.folder, cleanup)

    def publish(self, *, overwrite: bool) -> None:
        """Give the output its name. Only with `overwrite` may anything have that name by now."""
        new, old, target = self.new, self.folder / "old", self.target
        if overwrite and new.is_dir() and target.exists():
            rename(target, old)
        elif not overwrite:
            with suppress(OSError):  # unlike a rename, a link never replaces; not every disk has it
                return os.link(new, target)
            with suppress(OSError):
                target.rmdir()  # only if it is empty
            if os.path.lexists(target):
                problem = "this appeared while the output was being written."
                raise OutputError(self.path, problem, "Choose another name.", REPLACE)
        try:
            rename(new, target)
        finally:
            self._restore_old()

    def _restore_old(self) -> None:
        if (self.folder / "old").exists() and not self.target.exists():
            self.is_kept = True
            rename(self.folder / "old", self.target)
            self.is_kept = False

    def _clear_unless(self, job: str) -> None:
        self._restore_old()
        record = self.folder / "job"
        if not (job and record.exists() and record.read_bytes() == job.encode()):
            _empty(self.folder)
        if job:
            record.write_bytes(job.encode())


@contextmanager
def staged_file(path: Path, expected_bytes: int = 0, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only if the block ends without an exception."""
    check_not_input(path)
    with Stage(path).held() as stage:
        check_free_space(path, expected_bytes, on=path.parent)
        if files.ON_WINDOWS and path.exists():
            rename(path, path)  # fails now if the file is open, not after the work
        with new_file(stage.new) as file:
            yield file
        stage.publish(overwrite=overwrite)


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file on a stage. It is on the disk when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def rename(source: Path, target: Path) -> None:
    """On Windows, virus scanners hold new files for a while."""
    for seconds in RENAME_PAUSES_SECONDS if files.ON_WINDOWS else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def _lock(folder: Path, until: ExitStack) -> bool:
    from filelock import FileLock, Timeout

    with suppress(Timeout):
        until.enter_context(FileLock(folder / "lock", timeout=0))
        return True
    return False


def _remove_dead_stages(parent: Path) -> None:
    """Those of other outputs stay if they hold work to carry on, or the folder to be replaced."""
    for folder in parent.glob(FOLDER_NAME.format("*")):
        with suppress(OSError), ExitStack() as lock:
            has_work = (folder / "job").exists() and any(folder.glob("new/*"))
            is_wanted = has_work or folder.is_symlink() or (folder / "old").exists()
            if not is_wanted and _has_begun(folder) and _lock(folder, lock):
                _remove(folder, lock)


def _has_begun(folder: Path) -> bool:
    """A stage with nothing on it may be one whose run is just about to lock it."""
    return (folder / "new").exists() or time.time() - folder.stat().st_mtime > 60


def _empty(folder: Path) -> None:
    for entry in folder.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        elif entry.name != "lock":
            entry.unlink()


def _remove(folder: Path, lock: ExitStack) -> None:
    with suppress(OSError):
        _empty(folder)
        lock.close()  # Windows deletes no open file
        (folder / "lock").unlink(missing_ok=True)
        folder.rmdir()
