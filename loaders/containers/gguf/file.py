"""GGUF files as checkpoints. `header.py` has the layout.

ComfyUI-GGUF reshapes tensors whose rows are not whole blocks, and keeps the true shape, in torch's
order, under `comfy.gguf.orig_shape.NAME`. A split model is several complete files, of which the
first has the model's keys.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....core.dtypes import DTYPES
from ....core.errors import CheckpointError
from ....core.tensor_info import TensorInfo
from ....core.text import counted, printable, quoted
from ...checkpoint import Checkpoint
from ...reading.source import (
    DamagedError,
    MalformedError,
    RefusedError,
    Slice,
    SourceFile,
    about_tensor,
    reading,
    truncated,
)
from ...tensors.lazy import LazyTensor
from ...tensors.stored import StoredTensor, as_shape
from .header import MAGIC, LongArray, Record, read_header

if TYPE_CHECKING:
    from torch import Tensor

SHAPE_PREFIX = "comfy.gguf.orig_shape."


@dataclass(frozen=True)
class BlockTensor(LazyTensor):
    """A quantized tensor. Its bytes are ggml's blocks, which run over the values row by row."""

    info: TensorInfo
    blob: Slice
    path: Path
    name: str

    def read_bytes(self) -> memoryview:
        return StoredTensor(TensorInfo(DTYPES["uint8"], (self.blob.size,)), self.blob).read_bytes()

    def entry(self, index: int) -> LazyTensor | None:
        info = replace(self.info, shape=self.info.shape[1:])
        if info.numel % info.dtype.block_values:
            return None
        blocks = Slice(self.blob, index * info.nbytes, info.nbytes)
        return replace(self, info=info, blob=blocks)

    def read(self) -> Tensor:
        raise CheckpointError(
            self.path,
            f"tensor {quoted(self.name)} is quantized ({self.info.dtype}).",
            "Dequantize the model first.",
        )


def open_gguf(*parts: SourceFile) -> Checkpoint:
    """Open a GGUF file, or all the files of a split one in their order.

    The metadata has strings as they are and other values as JSON. Of a long array, such as the
    vocabulary, it has only the length, under `KEY.length`.
    """
    keys: dict[str, Any] = {}
    tensors: dict[str, LazyTensor] = {}
    for number, part in enumerate(parts):
        with part.map() as data:
            own_keys, records, data_start = read_header(data)
            _check_place_in_split(own_keys, number, len(parts))
            _check_ranges(records, data_start, part.size)
            keys = own_keys | keys
            for record in records:
                with about_tensor(record.name):
                    if record.name in tensors:
                        raise MalformedError("it is listed twice")
                    tensors[record.name] = _tensor(record, keys, part, data_start)
    with reading(parts[0].path):
        _check_tensor_count(keys, len(tensors))
    files = tuple(part.path for part in parts)
    notes = (f"Joined the {len(parts)} files of a split GGUF.",) if len(parts) > 1 else ()
    return Checkpoint(files[0], "gguf", tensors, files, _metadata(keys), notes=notes)


def is_gguf(source: SourceFile) -> bool:
    with source.open() as file:
        return file.read(len(MAGIC)) == MAGIC


def read_keys(source: SourceFile, prefix: str) -> dict[str, Any]:
    """Read the keys that start with `prefix`, and name them without it. Arrays are whole lists."""
    with source.map() as data:
        keys = read_header(data, keeps_long_arrays=True)[0]
    return {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}


def _check_ranges(records: Sequence[Record], data_start: int, file_bytes: int) -> None:
    end = 0
    for record in sorted(records, key=lambda record: record.offset):
        if record.info.nbytes:
            if record.offset < end:
                raise MalformedError(f"tensor {quoted(record.name)} overlaps the one before it")
            end = record.offset + record.info.nbytes
    if end and data_start + end > file_bytes:
        raise truncated(f"its header describes {data_start + end:,} bytes; it has {file_bytes:,}")


def _check_place_in_split(keys: Mapping[str, Any], number: int, count: int) -> None:
    own_count = keys.get("split.count") or count  # merging the parts leaves a count of 0
    own_number = keys.get("split.no", number)
    if type(own_count) is not int or type(own_number) is not int:
        raise MalformedError("its split.no or split.count is not a whole number")
    if (own_number, own_count) != (number, count):
        raise RefusedError(
            f"this is part {own_number + 1} of {own_count} of a split GGUF, so its name must end "
            f"in -{own_number + 1:05}-of-{own_count:05}.gguf.",
            "Put all the parts in one folder, under the names that they came with.",
        )


def _check_tensor_count(keys: Mapping[str, Any], found: int) -> None:
    expected = keys.get("split.tensors.count", found)
    if keys.get("split.count") and expected != found:
        raise DamagedError(
            f"its parts hold {counted(found, 'tensor')}, not {printable(str(expected))}.",
            "Download them again, from the same revision.",
        )


def _tensor(
    record: Record, keys: Mapping[str, Any], source: SourceFile, data_start: int
) -> LazyTensor:
    shape = as_shape(keys.get(SHAPE_PREFIX + record.name, record.info.shape))
    if math.prod(shape) != record.info.numel:
        raise MalformedError(
            f"it is stored as {list(record.info.shape)}, "
            f"which does not fill its original shape {list(shape)}"
        )
    info = TensorInfo(record.info.dtype, shape)
    place = Slice(source, data_start + record.offset, info.nbytes)
    if info.dtype.block_values > 1:
        return BlockTensor(info, place, source.path, record.name)
    return StoredTensor(info, place)


def _metadata(keys: Mapping[str, Any]) -> dict[str, str]:
    metadata = {}
    for key, value in keys.items():
        if isinstance(value, LongArray):
            metadata[f"{key}.length"] = str(value.length)
        elif not key.startswith(SHAPE_PREFIX):
            metadata[key] = value if isinstance(value, str) else json.dumps(value, default=vars)
    return metadata
