"""Safetensors files.

Layout: a little-endian u64 N, N bytes of JSON, then the data. The JSON maps each name to
`dtype`, `shape` and `data_offsets`, and `__metadata__` to strings. The tensors fill the data
with no gap and no overlap. Some tools append bytes of their own, which are noted.
"""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from ...core.dtypes import DTYPES_BY_CODE
from ...core.tensor_info import TensorInfo
from ...core.text import counted, quoted
from ..checkpoint import Checkpoint
from ..reading.json_files import check_json_size, parse_object
from ..reading.source import MalformedError, RefusedError, SourceFile, about_tensor, truncated
from ..tensors.stored import as_count, as_shape
from ..tensors.table import Row, TensorTable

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

        rows: dict[str, Row] = {}
        ranges = []
        for name, entry in header.items():
            try:
                info, begin, nbytes = _parse_entry(entry)
            except (MalformedError, RefusedError):
                with about_tensor(name):  # too slow to enter for each of 100,000 sound entries
                    raise
            rows[name] = info, source, data_start + begin
            ranges.append((data_start + begin, nbytes, name))
        spare_bytes = source.size - _checked_end(ranges, data_start, source.size)
    checkpoint = Checkpoint(source.path, "safetensors", TensorTable(rows), (source.path,), metadata)
    if not spare_bytes:
        return checkpoint
    return checkpoint.noting(
        f"Ignored {counted(spare_bytes, 'byte')} after the last tensor of "
        f"{quoted(source.path.name)}. If the model misbehaves, download it again."
    )


def _parse_metadata(value: object) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise MalformedError(f"its {METADATA_KEY} is not a JSON object")
    # The format allows only strings, but metadata editors also write numbers and objects.
    return {key: item if isinstance(item, str) else json.dumps(item) for key, item in value.items()}


def _parse_entry(entry: Any) -> tuple[TensorInfo, int, int]:
    """Return a tensor's description, where it begins in the data, and its size in bytes."""
    try:
        info, nbytes = _parse_info(entry["dtype"], *entry["shape"])
        begin, end = entry["data_offsets"]
    except (KeyError, TypeError, ValueError) as error:
        raise MalformedError("it has no dtype, no shape or no pair of offsets") from error
    if not isinstance(entry["shape"], list):
        raise MalformedError("its shape is not a list")
    if as_count(end, "offset") - as_count(begin, "offset") != nbytes:
        raise MalformedError(
            f"{info.dtype} of shape {list(info.shape)} takes {nbytes:,} bytes, "
            f"but its offsets are {[begin, end]}"
        )
    return info, begin, nbytes


@lru_cache(maxsize=REMEMBERED_SHAPES, typed=True)  # or 2.0 would pass for 2
def _parse_info(code: object, *sizes: object) -> tuple[TensorInfo, int]:
    if not isinstance(code, str):
        raise MalformedError("it has no dtype")
    dtype = DTYPES_BY_CODE.get(code)
    if dtype is None:
        raise RefusedError(
            f"its dtype {quoted(code)} is not one of {', '.join(DTYPES_BY_CODE)}.",
            "Use another release of the model.",
        )
    shape = as_shape(sizes)
    if dtype.values_per_element > 1:
        if not shape or shape[-1] % dtype.values_per_element:
            raise MalformedError("its rows do not fill whole bytes")
        shape = (*shape[:-1], shape[-1] // dtype.values_per_element)
    info = TensorInfo(dtype, shape)
    return info, info.nbytes


def _checked_end(ranges: list[tuple[int, int, str]], position: int, file_bytes: int) -> int:
    """Return where the last tensor ends."""
    for offset, size, name in sorted(ranges):
        if size and offset != position:
            fault = "overlaps the one before it" if offset < position else "follows a gap"
            raise MalformedError(f"tensor {quoted(name)} {fault}")
        position += size
    if position > file_bytes:
        raise truncated(f"its header describes {position:,} bytes; it has {file_bytes:,}")
    return position
