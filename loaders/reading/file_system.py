"""All that opening a model asks of the place where its files lie."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from .source import SourceFile, reading


class FileSystem(Protocol):
    """The disk, or a repository on the hub."""

    def is_file(self, path: Path) -> bool: ...

    def is_folder(self, path: Path) -> bool: ...

    def entries(self, folder: Path) -> list[Path]:
        """List a folder's files and folders, sorted."""

    def source(self, path: Path) -> SourceFile: ...

    def prefetch(self, paths: Sequence[Path]) -> None:
        """Prepare for files that will be opened next."""


class _Disk:
    # Unlike Path's methods, these also say no to a name that is too long.
    is_file = staticmethod(os.path.isfile)
    is_folder = staticmethod(os.path.isdir)
    source = staticmethod(SourceFile.at)

    def entries(self, folder: Path) -> list[Path]:
        with reading(folder):
            return sorted(folder.iterdir())

    def prefetch(self, paths: Sequence[Path]) -> None:
        pass


DISK: FileSystem = _Disk()
