"""Safetensors files.

Layout: a little-endian u64 N, N bytes of JSON, then the data. The JSON maps each name to
`dtype`, `shape` and `data_offsets`, and `__metadata__` to strings. The tensors fill the data
with no gap and no overlap.
"""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from ..core.dtypes import DTYPES_BY_CODE
from ..core.tensor_info import TensorInfo
from ..core.text import quoted
from .checkpoint import Checkpoint
from .json_files import check_json_size, parse_object
from .source import FileRange, MalformedError, RefusedError, SourceFile, about_tensor, truncated
from .stored import MAX_ELEMENTS, StoredTensor, as_counts, as_shape

LENGTH_BYTES = 8
METADATA_KEY = "__metadata__"
REMEMBERED_SHAPES = 1024  # a model repeats a few dozen pairs of dtype and shape


def open_safetensors(source: SourceFile) -> Checkpoint:
    """Read the header and check it against the file's size."""
    with source.open() as file:
        header_bytes = int.from_bytes(file.read(LENGTH_BYTES), "little")
        check_json_size(header_bytes, "header")
        data_start = LENGTH_BYTES + header_bytes
        if data_start > source.size:
            raise truncated(f"its header alone needs {data_start:,} bytes; it has {source.size:,}")
        header = parse_object(file.read(header_bytes), "header", unique_keys=True)
        metadata = _parse_metadata(header.pop(METADATA_KEY, None))

        tensors, ranges = {}, []
        for name, entry in header.items():
            info, begin, nbytes = _parse_usual_entry(entry) or _parse_entry(name, entry)
            tensors[name] = StoredTensor(info, FileRange(source, data_start + begin, nbytes))
            ranges.append((data_start + begin, nbytes, name))
        _check_coverage(ranges, data_start, source.size)
    return Checkpoint(source.path, "safetensors", tensors, (source.path,), metadata)


def _parse_metadata(value: object) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise MalformedError(f"its {METADATA_KEY} is not a JSON object")
    # The format allows only strings, but metadata editors also write numbers and objects.
    return {key: item if isinstance(item, str) else json.dumps(item) for key, item in value.items()}


def _parse_usual_entry(entry: Any) -> tuple[TensorInfo, int, int] | None:
    """Do quickly what `_parse_entry` does, or leave it to that to say what is wrong."""
    try:
        shape, (begin, end) = entry["shape"], entry["data_offsets"]
        info, nbytes = _remembered(entry["dtype"], *shape)
    except (LookupError, TypeError, ValueError, MalformedError, RefusedError):
        return None
    has_types = type(shape) is list and type(begin) is int and type(end) is int
    is_sound = has_types and 0 <= begin == end - nbytes and end <= MAX_ELEMENTS
    return (info, begin, nbytes) if is_sound else None


@lru_cache(maxsize=REMEMBERED_SHAPES, typed=True)  # typed, or 1.0 and true would pass for 1
def _remembered(code: object, *shape: object) -> tuple[TensorInfo, int]:
    info = _parse_info(code, shape)
    return info, info.nbytes


def _parse_entry(name: str, entry: object) -> tuple[TensorInfo, int, int]:
    """Return a tensor's description, where it begins in the data, and its bytes."""
    fields = entry if isinstance(entry, dict) else {}
    with about_tensor(name):
        info = _parse_info(fields.get("dtype"), fields.get("shape"))
        offsets = as_counts(fields.get("data_offsets"), "offset")
        if len(offsets) != 2 or offsets[1] - offsets[0] != info.nbytes:
            raise MalformedError(
                f"{info.dtype} of shape {list(info.shape)} takes {info.nbytes:,} bytes, "
                f"but its offsets are {list(offsets)}"
            )
    return info, offsets[0], info.nbytes


def _parse_info(code: object, sizes: object) -> TensorInfo:
    if not isinstance(code, str):
        raise MalformedError("it has no dtype")
    dtype = DTYPES_BY_CODE.get(code)
    if dtype is None:
        raise RefusedError(
            f"its dtype {quoted(code)} is not one of "
            f"{', '.join(DTYPES_BY_CODE)}. Use another release of the model."
        )
    shape = as_shape(sizes)
    if dtype.values_per_element > 1:
        if not shape or shape[-1] % dtype.values_per_element:
            raise MalformedError("its rows do not fill whole bytes")
        shape = (*shape[:-1], shape[-1] // dtype.values_per_element)
    return TensorInfo(dtype, shape)


def _check_coverage(ranges: list[tuple[int, int, str]], position: int, file_bytes: int) -> None:
    for offset, size, name in sorted(ranges):
        if size and offset != position:
            fault = "overlaps the one before it" if offset < position else "follows a gap"
            raise MalformedError(f"tensor {quoted(name)} {fault}")
        position += size
    if position > file_bytes:
        raise truncated(f"its header describes {position:,} bytes; it has {file_bytes:,}")
    if position < file_bytes:
        raise MalformedError(f"its header describes {position:,} bytes; it has {file_bytes:,}")
