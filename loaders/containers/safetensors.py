"""Safetensors files.

Layout: a little-endian u64 N, N bytes of JSON, then the data. The JSON maps each name to
`dtype`, `shape` and `data_offsets`, and `__metadata__` to strings. The tensors fill the data
with no gap and no overlap.
"""

from __future__ import annotations

import json
from functools import lru_cache
from itertools import accumulate, repeat
from typing import Any, NamedTuple

from ...core.dtypes import DTYPES_BY_CODE
from ...core.tensor_info import TensorInfo
from ...core.text import quoted
from ..checkpoint import Checkpoint
from ..reading.json_files import PLAIN_STRING, RUN, check_json_size, parse_around_run, parse_object
from ..reading.source import MalformedError, RefusedError, SourceFile, about_tensor, truncated
from ..tensors.stored import as_counts, as_shape
from ..tensors.table import Row, TensorTable

LENGTH_BYTES = 8
METADATA_KEY = "__metadata__"
REMEMBERED_SHAPES = 1024  # a model repeats a few dozen pairs of dtype and shape
# As the safetensors library writes one: the name, the dtype with the shape, and the two offsets.
USUAL_ENTRY = (
    PLAIN_STRING
    + r':\{"dtype":"(\w+","shape":\[[\d,]*\]),"data_offsets":\[(\d{1,16}),(\d{1,16})\]\},'
)


class _Run(NamedTuple):
    rows: dict[str, Row]
    start: int
    nbytes: int


def open_safetensors(source: SourceFile) -> Checkpoint:
    """Read the header and check it against the file's size."""
    with source.open() as file:
        header_bytes = int.from_bytes(file.read(LENGTH_BYTES), "little")
        check_json_size(header_bytes, "header")
        data_start = LENGTH_BYTES + header_bytes
        if data_start > source.size:
            raise truncated(f"its header alone needs {data_start:,} bytes; it has {source.size:,}")
        text = file.read(header_bytes)
        header, run = _parse_quickly(text, source, data_start) or (
            parse_object(text, "header", unique_keys=True),
            None,
        )
        metadata = _parse_metadata(header.pop(METADATA_KEY, None))

        rows: dict[str, Row] = {}
        ranges = []
        for name, entry in header.items():
            if run and name == RUN:
                rows |= run.rows
                ranges.append((run.start, run.nbytes, next(iter(run.rows))))
            else:
                info, begin = _parse_entry(name, entry)
                rows[name] = info, source, data_start + begin
                ranges.append((data_start + begin, info.nbytes, name))
        _check_coverage(ranges, data_start, source.size)
    return Checkpoint(source.path, "safetensors", TensorTable(rows), (source.path,), metadata)


def _parse_metadata(value: object) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise MalformedError(f"its {METADATA_KEY} is not a JSON object")
    # The format allows only strings, but metadata editors also write numbers and objects.
    return {key: item if isinstance(item, str) else json.dumps(item) for key, item in value.items()}


def _parse_quickly(
    text: bytes, source: SourceFile, data_start: int
) -> tuple[dict[str, Any], _Run] | None:
    """Take the usual entries all at once, if they are sound and lie one after another."""
    found = parse_around_run(text, USUAL_ENTRY)
    if found is None or RUN not in found[0]:
        return None
    header, (names, forms, begins, ends) = found
    try:
        infos = {form: _parse_form(form) for form in set(forms)}
    except (ValueError, MalformedError, RefusedError):
        return None
    sizes = {form: info.nbytes for form, info in infos.items()}
    offsets = list(accumulate(map(sizes.__getitem__, forms), initial=int(begins[0])))
    starts = map(data_start.__add__, offsets)
    places = zip(map(infos.__getitem__, forms), repeat(source), starts)
    rows: dict[str, Row] = dict(zip(names, places, strict=True))
    is_unique = len(rows) == len(names) and not any(n in rows for n in (METADATA_KEY, *header))
    spelled = list(map(str, offsets))
    if not is_unique or begins != spelled[:-1] or ends != spelled[1:]:
        return None
    return header, _Run(rows, data_start + offsets[0], offsets[-1] - offsets[0])


@lru_cache(maxsize=REMEMBERED_SHAPES)
def _parse_form(form: str) -> TensorInfo:
    code, _, sizes = form.partition('","shape":')
    return _parse_info(code, json.loads(sizes))


def _parse_entry(name: str, entry: object) -> tuple[TensorInfo, int]:
    """Return a tensor's description, and where it begins in the data."""
    fields = entry if isinstance(entry, dict) else {}
    with about_tensor(name):
        info = _parse_info(fields.get("dtype"), fields.get("shape"))
        offsets = as_counts(fields.get("data_offsets"), "offset")
        if len(offsets) != 2 or offsets[1] - offsets[0] != info.nbytes:
            raise MalformedError(
                f"{info.dtype} of shape {list(info.shape)} takes {info.nbytes:,} bytes, "
                f"but its offsets are {list(offsets)}"
            )
    return info, offsets[0]


def _parse_info(code: object, sizes: object) -> TensorInfo:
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
