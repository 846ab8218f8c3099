"""Checkpoints that are split over several files, with an index or only with numbered names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from ...core.files import leaves_folder
from ...core.text import counted, examples, quoted
from ..checkpoint import Checkpoint
from ..reading.file_system import FileSystem
from ..reading.json_files import read_object
from ..reading.source import DamagedError, RefusedError, reading
from ..tensors.table import Row, TensorTable, rows_of
from .files import container_of, open_file, refuse_section

NUMBERED = re.compile(r"-(\d{1,5})-of-(\d{1,5})(?=\.)")


def open_index(index: Path, section: str | None, file_system: FileSystem) -> Checkpoint:
    """Open the shards that a `weight_map` lists, and check that they hold what it says."""
    with reading(index):
        places = _weight_map(read_object(index, file_system))
        paths = {place: _shard_path(index, place) for place in sorted(set(places.values()))}
        _check_present(list(paths.values()), file_system)
        shards = [open_file(path, section, file_system) for path in paths.values()]
        rows = {place: rows_of(shard.tensors) for place, shard in zip(paths, shards, strict=True)}
        try:
            listed = {name: rows[place][name] for name, place in places.items()}
        except KeyError:
            absent = {name: place for name, place in places.items() if name not in rows[place]}
            raise DamagedError(
                f"{counted(len(absent), 'tensor')} that it lists are missing from their shards: "
                f"{examples(absent)} (the first from {quoted(next(iter(absent.values())))}).",
                "Download the index and the shards again, from the same revision.",
            ) from None
    joined = _join(index, shards, listed, index_files=(index,))
    return _noting_strays(joined, list(paths.values()), "the index does not list", file_system)


def _weight_map(content: dict[str, Any]) -> dict[str, str]:
    """Map each tensor's name to that of its shard."""
    places = content.get("weight_map")
    if not isinstance(places, dict) or not places:
        raise RefusedError(
            f"this is JSON ({examples(content) or 'empty'}) but not an index of shards, "
            "which has a weight_map.",
            "Open the weights file or the model's folder.",
        )
    if not all(isinstance(place, str) for place in places.values()):
        raise DamagedError("its weight_map is corrupt.", "Download it again.")
    return places


def open_numbered(shard: Path, section: str | None, file_system: FileSystem) -> Checkpoint:
    """Open every file of the series that NAME-00001-of-00003 belongs to."""
    match = NUMBERED.search(shard.name)
    assert match is not None
    before, after = shard.name[: match.start(1)], shard.name[match.end(1) :]
    width, total = len(match[1]), int(match[2])

    def numbered(number: int) -> Path:
        return shard.with_name(f"{before}{number:0{width}}{after}")

    # gpt-oss counts from 0 up to and including the total; a few writers stop one short of it.
    first = 0 if file_system.is_file(numbered(0)) else 1
    last = total if first == 1 or file_system.is_file(numbered(total)) else total - 1
    paths = [numbered(number) for number in range(first, last + 1)] or [shard]
    with reading(shard.parent):
        _check_present(paths, file_system)
    if container_of(file_system.source(shard)) == "gguf":
        from .gguf.file import open_gguf

        with reading(shard):
            refuse_section(section)
        return open_gguf(*map(file_system.source, paths))  # the first describes the others
    shards = [open_file(path, section, file_system) for path in paths]
    joined = _join(shard.parent, shards, {}, index_files=())
    return _noting_strays(joined, paths, "are not of this series", file_system)


def _noting_strays(
    checkpoint: Checkpoint, shards: Sequence[Path], reason: str, file_system: FileSystem
) -> Checkpoint:
    """Name the files beside the shards that differ from them only in their numbers."""

    def series(path: Path) -> tuple[Path, str]:
        return path.parent, re.sub(r"[-_]?\d+(?:-of-\d+)?(?=\.)", "", path.name)

    opened, own = set(shards), set(map(series, shards))
    folders = sorted({path.parent for path in shards})
    beside = (path for folder in folders for path in file_system.entries(folder))
    if strays := [path.name for path in beside if path not in opened and series(path) in own]:
        return checkpoint.noting(f"Left out files that {reason}: {examples(strays, 8)}.")
    return checkpoint


def _shard_path(index: Path, name: str) -> Path:
    if leaves_folder(name) or not name.isprintable():
        raise RefusedError(
            f"it names a shard outside its own folder, {quoted(name)}.",
            "Put the shards beside the index and list them by file name.",
        )
    return index.parent.joinpath(*PureWindowsPath(name).parts)


def _check_present(paths: Sequence[Path], file_system: FileSystem) -> None:
    file_system.prefetch(paths)
    if missing := [path.name for path in paths if not file_system.is_file(path)]:
        raise DamagedError(
            f"{len(missing):,} of {counted(len(paths), 'shard')} missing: {examples(missing)}.",
            "Download them into the same folder.",
        )


def _join(
    path: Path,
    shards: Sequence[Checkpoint],
    listed: dict[str, Row],
    index_files: tuple[Path, ...],
) -> Checkpoint:
    """Merge shards. Where two hold the same name, only an index can say which is meant."""
    unlisted: dict[str, Row] = {}
    for shard in shards if sum(map(len, shards)) > len(listed) else ():
        for name, row in rows_of(shard.tensors).items():
            if name in unlisted:
                with reading(shard.path):
                    raise DamagedError(
                        f"tensor {quoted(name)} is in another shard too, so these files are not "
                        "parts of one model.",
                        "Download them again, from the same revision.",
                    )
            if name not in listed:
                unlisted[name] = row
    notes = [note for shard in shards for note in shard.notes]
    if listed and unlisted:
        notes.append(f"Taken too, though the index does not list them: {examples(unlisted)}.")
    return Checkpoint(
        path,
        f"{shards[0].format} in {counted(len(shards), 'shard')}",
        TensorTable(listed | unlisted if unlisted else listed),
        files=(*index_files, *(shard.path for shard in shards)),
        metadata={key: value for shard in shards for key, value in shard.metadata.items()},
        other_sections=tuple(section for shard in shards for section in shard.other_sections),
        notes=tuple(dict.fromkeys(notes)),
        pickle_classes=tuple(sorted({name for shard in shards for name in shard.pickle_classes})),
    )
