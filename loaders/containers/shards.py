"""Checkpoints that are split over several files, with an index or only with numbered names."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from operator import getitem
from pathlib import Path, PureWindowsPath

from ...core.errors import CheckpointError
from ...core.files import leaves_folder
from ...core.text import counted, examples, quoted
from ..checkpoint import Checkpoint
from ..reading.json_files import PLAIN_STRING, RUN, parse_around_run, parse_object, read_json_bytes
from ..reading.source import SourceFile, reading
from ..tensors.table import Row, TensorTable, rows_of
from .files import container_of, open_file, refuse_section

NUMBERED = re.compile(r"-(\d{1,5})-of-(\d{1,5})(?=\.)")
USUAL_PLACE = rf"{PLAIN_STRING}: ?{PLAIN_STRING},[ \r\n]*"  # a tensor and its shard, in an index


def open_index(index: Path, section: str | None) -> Checkpoint:
    """Open the shards that a `weight_map` lists, and check that they hold what it says."""
    names, places = _weight_map(index)
    paths = {place: _shard_path(index, place) for place in sorted(set(places))}
    shards = _open_all(index, list(paths.values()), section)
    rows = {place: rows_of(shard.tensors) for place, shard in zip(paths, shards, strict=True)}
    try:
        listed = dict(zip(names, map(getitem, map(rows.__getitem__, places), names), strict=True))
    except KeyError:
        absent = {n: place for n, place in zip(names, places, strict=True) if n not in rows[place]}
        raise CheckpointError(
            index,
            f"{counted(len(absent), 'tensor')} that it lists are missing from their shards: "
            f"{examples(absent)} (the first from {quoted(next(iter(absent.values())))}).",
            "Download the index and the shards again, from the same revision.",
        ) from None
    return _join(index, shards, listed, index_files=(index,))


def _weight_map(index: Path) -> tuple[list[str], list[str]]:
    """Return the tensors' names, and those of their shards."""
    text = read_json_bytes(index)
    match parse_around_run(text, USUAL_PLACE):
        case {"weight_map": dict(rest)}, [names, places] if next(iter(rest), None) == RUN:
            del rest[RUN]
        case _:
            with reading(index):
                content = parse_object(text, "content")
            names, places, rest = [], [], content.get("weight_map", {})
            if not isinstance(rest, dict) or not rest:
                raise CheckpointError(
                    index,
                    f"this is JSON ({examples(content) or 'empty'}) but not an index of shards, "
                    "which has a weight_map.",
                    "Open the weights file or the model's folder.",
                )
    if not all(isinstance(place, str) for place in rest.values()):
        raise CheckpointError(index, "its weight_map is corrupt.", "Download it again.")
    return [*names, *rest], [*places, *rest.values()]


def open_numbered(shard: Path, section: str | None) -> Checkpoint:
    """Open every file of the series that NAME-00001-of-00003 belongs to."""
    match = NUMBERED.search(shard.name)
    assert match is not None
    before, after = shard.name[: match.start(1)], shard.name[match.end(1) :]
    width, total = len(match[1]), int(match[2])

    def numbered(number: int) -> Path:
        return shard.with_name(f"{before}{number:0{width}}{after}")

    # gpt-oss counts from 0 up to and including the total; a few writers stop one short of it.
    first = 0 if numbered(0).exists() else 1
    last = total if first == 1 or numbered(total).exists() else total - 1
    paths = [numbered(number) for number in range(first, last + 1)] or [shard]
    if container_of(SourceFile.at(shard)) == "gguf":
        return _open_split_gguf(shard, paths, section)
    return _join(shard.parent, _open_all(shard.parent, paths, section), {}, index_files=())


def _open_split_gguf(shard: Path, paths: Sequence[Path], section: str | None) -> Checkpoint:
    """Open the parts together, because the first describes the tensors of the others."""
    from .gguf.file import open_gguf

    with reading(shard):
        refuse_section(section)
    _check_present(shard.parent, paths)
    return open_gguf(*map(SourceFile.at, paths))


def _shard_path(index: Path, name: str) -> Path:
    if leaves_folder(name) or not name.isprintable():
        raise CheckpointError(
            index,
            f"it names a shard outside its own folder, {quoted(name)}.",
            "Put the shards beside the index and list them by file name.",
        )
    return index.parent.joinpath(*PureWindowsPath(name).parts)


def _open_all(owner: Path, paths: Sequence[Path], section: str | None) -> list[Checkpoint]:
    _check_present(owner, paths)
    return [open_file(path, section) for path in paths]


def _check_present(owner: Path, paths: Sequence[Path]) -> None:
    # Unlike Path.is_file, this also says no to a name that is too long.
    missing = [path.name for path in paths if not os.path.isfile(path)]  # noqa: PTH113
    if missing:
        raise CheckpointError(
            owner,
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
                raise CheckpointError(
                    shard.path,
                    f"tensor {quoted(name)} is in another shard too, so these files are not parts "
                    "of one model.",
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
