"""Digests that change whenever a report would."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import PIPELINE_INDEX, is_model_file
from ...loaders.containers.shards import NUMBERED
from ...loaders.tensors.table import infos_of

PACKAGE = Path(__file__).parents[2]


@dataclass(frozen=True)
class Fingerprint:
    subject: str
    """Which model this is. A new state replaces the old one in the cache."""
    state: str
    files: frozenset[Path]
    """The files whose change would show in `state`."""


def of_path(path: Path, section: str | None) -> Fingerprint:
    """Fingerprint the files that `path` may open, without opening any."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        files, place = _files_in(path), path.resolve()
    else:
        has_company = is_model_file(path) or path.suffix == ".json" or NUMBERED.search(path.name)
        files = _files_in(path.parent) if has_company else [path]
        place = path.parent.resolve() / path.name  # a link's neighbours count, not its target's
    return Fingerprint(_digest(place, section), _state(files), frozenset(files))


def of_checkpoint(checkpoint: Checkpoint) -> Fingerprint | None:
    """Fingerprint what a checkpoint holds, because its views share their files with it."""
    if not checkpoint.files:  # a change would not show
        return None
    tensors = [(name, info.dtype.name, info.shape) for name, info in infos_of(checkpoint.tensors)]
    subject = _digest(
        checkpoint.path.absolute(),
        checkpoint.format,
        checkpoint.config,
        checkpoint.metadata,
        checkpoint.other_sections,
        checkpoint.pickle_classes,
        checkpoint.notes,
        checkpoint.recipe,
        tensors,
    )
    files = (*checkpoint.files, *checkpoint.side_files)
    return Fingerprint(subject, _state(files), frozenset(files))


def _files_in(folder: Path) -> list[Path]:
    paths = _listing(folder)
    if folder / PIPELINE_INDEX in paths:
        return [*paths, *(inner for path in paths for inner in _listing(path))]
    return paths


def _listing(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return []


def _state(files: Iterable[Path]) -> str:
    return _digest(_own_code(), [_stamp(file) for file in files])


@cache
def _own_code() -> str:
    """An update by `git pull` changes how reports are made without changing any version."""
    return _digest([_stamp(file) for file in _modules_in(PACKAGE)])


def _modules_in(package: Path) -> Iterator[Path]:
    """Go only into packages, and so not through a virtual environment or a folder of models."""
    for path in _listing(package):
        if path.suffix == ".py":
            yield path
        elif os.path.isfile(path / "__init__.py"):  # noqa: PTH113
            yield from _modules_in(path)


def _stamp(path: Path) -> tuple[object, ...]:
    """The time of the last change catches a rewrite that restores the modification time."""
    with suppress(OSError, ValueError):
        if not stat.S_ISDIR((status := path.stat()).st_mode):
            return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return (path.name,)


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()
