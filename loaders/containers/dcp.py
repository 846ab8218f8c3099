"""Folders of `torch.distributed.checkpoint`, read without torch and without running their pickle.

`.metadata` is a pickle with three tables: each tensor's dtype, size and chunks; the keys of the
nested dictionaries that each name was joined from; and for each chunk a file, an offset and a
length. What lies there is a whole torch.save archive of that chunk.
"""

from __future__ import annotations

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from ...core.dtypes import DTYPES
from ...core.errors import CheckpointError
from ...core.files import leaves_folder
from ...core.tensor_info import Shape, TensorInfo
from ...core.text import examples, quoted
from ..checkpoint import Checkpoint, Section
from ..reading.byte_stream import ByteStream
from ..reading.source import (
    MalformedError,
    RefusedError,
    Slice,
    SourceFile,
    about_tensor,
    read_range,
    reading,
    truncated,
)
from ..tensors.lazy import LazyTensor
from ..tensors.stored import as_count, as_counts, as_shape
from ..tensors.views import View, tiled
from .pickles.containers import load_zip
from .pickles.sections import WRAPPER_KEYS
from .pickles.tensors import is_tensor
from .pickles.unpickler import unpickle
from .pickles.values import Global, OpaqueKey, Placeholder
from .pickles.zip_records import list_records
from .training_folders import DCP_METADATA

FORMAT = "torch.distributed.checkpoint"
TRAINING_STATE = ("optimizer.", "rng_state")
MAX_CUT_AXES = 8  # checking that chunks cover a tensor takes 2 to this power for each


def open_dcp(folder: Path, section: str | None = None) -> Checkpoint:
    """Open the weights: those under the dotted path `section`, or else the likeliest."""
    path = folder / DCP_METADATA
    if not path.is_file():
        raise CheckpointError(
            folder, f"its {DCP_METADATA} is missing.", "That is a hidden file: copy it too."
        )
    with SourceFile.at(path).map() as data:
        saved = unpickle(data)
        tables = _fields(saved.value)
        entries = {
            name: entry
            for name, entry in _table(tables.get("state_dict_metadata")).items()
            if isinstance(name, str) and "chunks" in _fields(entry)
        }
        start = _start(entries, tables.get("planner_data"), section)
        chunks = _Chunks(folder, _table(tables.get("storage_data")))
        tensors: dict[str, LazyTensor] = {}
        others: dict[str, list[int]] = defaultdict(list)
        for name, entry in entries.items():
            with about_tensor(name):
                if name.startswith(start) and (section or not name.startswith(TRAINING_STATE)):
                    tensors[name.removeprefix(start)] = chunks.tensor(name, _fields(entry))
                else:
                    others[name.partition(".")[0]].append(_info(_fields(entry)).nbytes)
    notes = [f"The weights are those under {quoted(start[:-1])}."] if start else []
    return Checkpoint(
        folder,
        FORMAT,
        tensors,
        files=(path, *(source.path for source in chunks.files.values())),
        other_sections=tuple(Section(k, len(v), sum(v), "optim" in k) for k, v in others.items()),
        notes=(*notes, *([f"Other sections, not read: {examples(others)}."] if others else [])),
        pickle_classes=saved.classes,
    )


def _start(entries: dict[str, Any], paths: object, section: str | None) -> str:
    """Return what the weights' names start with. A model's own 'model.' is not a wrapper."""
    if section:
        return "" if section == "." else f"{section}."
    if not isinstance(paths, dict):
        is_wrapped = all(name.startswith("model.") for name in entries)
        return "model." if is_wrapped and "model.norm.weight" not in entries else ""
    owners = {
        tuple(path[:-1])
        for name, path in paths.items()
        if name in entries and isinstance(path, tuple) and all(type(key) is str for key in path)
    }
    for key in WRAPPER_KEYS:
        if found := [owner for owner in owners if owner[-1:] == (key,)]:
            return ".".join(min(found, key=lambda owner: (len(owner), owner))) + "."
    return ""


class _Chunks:
    """Where each chunk lies."""

    def __init__(self, folder: Path, storage: dict[Any, Any]) -> None:
        self.folder = folder
        self.files: dict[str, SourceFile] = {}
        self.places: dict[tuple[str, Shape], dict[str, Any]] = {}
        for key, place in storage.items():
            index = _fields(key.value if isinstance(key, OpaqueKey) else None)
            if isinstance(index.get("fqn"), str) and index.get("offset") is not None:
                self.places[index["fqn"], _size(index["offset"])] = _fields(place)

    def tensor(self, name: str, entry: dict[str, Any]) -> LazyTensor:
        info = _info(entry)
        if not isinstance(entry["chunks"], list):
            raise MalformedError("its chunks are not a list")
        listed = map(_fields, entry["chunks"])
        boxes = [(_size(chunk.get("offsets")), _size(chunk.get("sizes"))) for chunk in listed]
        boxes = [box for box in boxes if 0 not in box[1]]
        if info.numel and not _covers(boxes, info.shape):
            raise MalformedError("its chunks leave a gap, or overlap")
        tiles = [(at, self._chunk(name, at, TensorInfo(info.dtype, shape))) for at, shape in boxes]
        return tiled(info, tiles)

    def _chunk(self, name: str, corner: Shape, info: TensorInfo) -> View:
        place = self.places.get((name, corner), {})
        file = place.get("relative_path")
        if not isinstance(file, str) or leaves_folder(file):
            raise MalformedError("a chunk of it has no file in this folder")
        if place.get("transform_descriptors"):
            raise RefusedError("it is compressed or encrypted.", "Save it without extensions.")
        if file not in self.files:
            self.files[file] = SourceFile.at(self.folder / file)
        source = self.files[file]
        offset, length = (as_count(place.get(key), key) for key in ("offset", "length"))
        if offset + length > source.size:
            with reading(source.path):
                raise truncated(f"it ends before {quoted(name)} does")
        # The archive is not looked at until the chunk is read.
        stored = cache(partial(_open_chunk, info, source, Slice(source, offset, length)))
        return View(info, lambda out, start, reader: reader.fill(out, stored(), start))


def _open_chunk(info: TensorInfo, source: SourceFile, archive: Slice) -> LazyTensor:
    with reading(source.path):
        if read_range(archive, 0, 2) != b"PK":
            raise RefusedError(
                "its chunks are not torch.save archives.",
                "Copy it again, or save it in DCP's default format.",
            )
        stream = ByteStream(archive.size, partial(read_range, archive))
        records = list_records(source, io.BufferedReader(stream))
        for record in records.values():
            record.member.header_offset += archive.offset
        saved, reader = load_zip(source, records)
        tensor = reader.describe(saved.value) if is_tensor(saved.value) else None
        if tensor is None or tensor.info != info:
            raise MalformedError(f"a chunk is not what {DCP_METADATA} says")
        return tensor


def _covers(boxes: Sequence[tuple[Shape, Shape]], shape: Shape) -> bool:
    """Boxes cover a tensor exactly once if their signed corners cancel down to its own."""
    if any(len(side) != len(shape) for box in boxes for side in box):
        return False
    cut = [a for a, size in enumerate(shape) if any((at[a], n[a]) != (0, size) for at, n in boxes)]
    if len(cut) > MAX_CUT_AXES:
        return False
    corners: Counter[Shape] = Counter()
    for weight, (start, size) in ((-1, ((0,) * len(shape), shape)), *((1, box) for box in boxes)):
        for ends in product(*(((start[a], 1), (start[a] + size[a], -1)) for a in cut)):
            corners[tuple(at for at, _ in ends)] += weight * prod(sign for _, sign in ends)
    return not any(corners.values())


def _info(entry: dict[str, Any]) -> TensorInfo:
    match entry.get("properties"):
        case Placeholder(state=(Global(name=name), *_) | {"dtype": Global(name=name)}):
            if name in DTYPES:
                return TensorInfo(DTYPES[name], as_shape(_size(entry.get("size"))))
    raise RefusedError("its dtype is not supported.", "Cast it and save it again.")


def _size(value: object) -> Shape:
    if isinstance(value, Placeholder) and value.args:  # torch.Size
        value = value.args[0]
    return as_counts(value, "size")


def _fields(value: object) -> dict[str, Any]:
    return value.state if isinstance(value, Placeholder) and isinstance(value.state, dict) else {}


def _table(value: object) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise MalformedError("it does not list tensors and their chunks")
    return value
