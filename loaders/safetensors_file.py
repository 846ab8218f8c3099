"""Safetensors files.

Layout: a little-endian u64 N, N bytes of JSON, then the data. The JSON maps each name to
`dtype`, `shape` and `data_offsets`, and `__metadata__` to strings. The tensors fill the data
with no gap and no overlap.
"""

from __future__ import annotations

import json

from ..core.dtypes import DTYPES_BY_CODE
from ..core.tensor_info import TensorInfo
from ..core.text import quoted
from .checkpoint import Checkpoint
from .json_files import check_json_size, parse_object
from .source import FileRange, MalformedError, RefusedError, SourceFile, about_tensor, truncated
from .stored import StoredTensor, as_counts, as_shape

LENGTH_BYTES = 8
METADATA_KEY = "__metadata__"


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
            with about_tensor(name):
                info, begin = _parse_entry(entry)
            place = FileRange(source, data_start + begin, info.nbytes)
            tensors[name] = StoredTensor(info, place)
            ranges.append((place.offset, place.size, name))
        _check_coverage(ranges, data_start, source.size)
    return Checkpoint(source.path, "safetensors", tensors, (source.path,), metadata)


def _parse_metadata(value: object) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise MalformedError(f"its {METADATA_KEY} is not a JSON object")
    # The format allows only strings, but metadata editors also write numbers and objects.
    return {key: item if isinstance(item, str) else json.dumps(item) for key, item in value.items()}


def _parse_entry(entry: object) -> tuple[TensorInfo, int]:
    """Return a tensor's description and where it begins in the data."""
    if not isinstance(entry, dict) or not isinstance(code := entry.get("dtype"), str):
        raise MalformedError("it has no dtype")
    dtype = DTYPES_BY_CODE.get(code)
    if dtype is None:
        raise RefusedError(
            f"its dtype {quoted(code)} is not one of "
            f"{', '.join(DTYPES_BY_CODE)}. Use another release of the model."
        )
    shape = as_shape(entry.get("shape"))
    if dtype.values_per_element > 1:
        if not shape or shape[-1] % dtype.values_per_element:
            raise MalformedError("its rows do not fill whole bytes")
        shape = (*shape[:-1], shape[-1] // dtype.values_per_element)
    info = TensorInfo(dtype, shape)
    offsets = as_counts(entry.get("data_offsets"), "offset")
    if len(offsets) != 2 or offsets[1] - offsets[0] != info.nbytes:
        raise MalformedError(
            f"{dtype} of shape {list(shape)} takes {info.nbytes:,} bytes, "
            f"but its offsets are {list(offsets)}"
        )
    return info, offsets[0]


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
