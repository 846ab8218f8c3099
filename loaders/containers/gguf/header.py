"""The header of a GGUF file, versions 2 and 3.

Layout, all little-endian: `GGUF`, a u32 version, a u64 count of tensors, a u64 count of keys, the
keys, the tensor records, and from the next multiple of `general.alignment` on, the data.

- A string is a u64 length and that many bytes of UTF-8.
- A key is a string, a u32 value type and a value. An array is a u32 value type, a u64 count and
  the values.
- A tensor record is a name, a u32 rank, a u64 per dimension (innermost first), a u32 ggml type and
  a u64 offset into the data. Each row of a quantized tensor is a whole number of blocks.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....core.dtypes import DTYPES, DType
from ....core.tensor_info import TensorInfo
from ....core.text import counted, quoted
from ...reading.source import DamagedError, MalformedError, RefusedError, about_tensor, truncated
from ...tensors.stored import MAX_DIMENSIONS, as_shape

MAGIC = b"GGUF"
VERSIONS = (2, 3)  # the same layout; version 1 had 32-bit counts
DEFAULT_ALIGNMENT = 32

MAX_HEADER_BYTES = 100_000_000  # as for safetensors; the largest vocabularies take a sixth of it
MAX_ENTRIES = 1_000_000  # of tensors, and of keys; a model has a few thousand
MAX_ARRAY_DEPTH = 8  # the format lets arrays nest without end; no model nests them
MAX_KEPT_VALUES = 1024  # room for a value per layer, but not for a vocabulary

STRING, ARRAY = 8, 9
NUMBER_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))


def _blocks(name: str, values: int, nbytes: int) -> DType:
    return DType(name, nbytes, code=None, block_values=values)


# The numbers that are left out belonged to types that ggml has withdrawn.
GGML_TYPES = {
    0: DTYPES["float32"],
    1: DTYPES["float16"],
    2: _blocks("Q4_0", 32, 18),
    3: _blocks("Q4_1", 32, 20),
    6: _blocks("Q5_0", 32, 22),
    7: _blocks("Q5_1", 32, 24),
    8: _blocks("Q8_0", 32, 34),
    9: _blocks("Q8_1", 32, 36),
    10: _blocks("Q2_K", 256, 84),
    11: _blocks("Q3_K", 256, 110),
    12: _blocks("Q4_K", 256, 144),
    13: _blocks("Q5_K", 256, 176),
    14: _blocks("Q6_K", 256, 210),
    15: _blocks("Q8_K", 256, 292),
    16: _blocks("IQ2_XXS", 256, 66),
    17: _blocks("IQ2_XS", 256, 74),
    18: _blocks("IQ3_XXS", 256, 98),
    19: _blocks("IQ1_S", 256, 50),
    20: _blocks("IQ4_NL", 32, 18),
    21: _blocks("IQ3_S", 256, 110),
    22: _blocks("IQ2_S", 256, 82),
    23: _blocks("IQ4_XS", 256, 136),
    24: DTYPES["int8"],
    25: DTYPES["int16"],
    26: DTYPES["int32"],
    27: DTYPES["int64"],
    28: DTYPES["float64"],
    29: _blocks("IQ1_M", 256, 56),
    30: DTYPES["bfloat16"],
    34: _blocks("TQ1_0", 256, 54),
    35: _blocks("TQ2_0", 256, 66),
    39: _blocks("MXFP4", 32, 17),
    40: _blocks("NVFP4", 64, 36),
    41: _blocks("Q1_0", 128, 18),
}


@dataclass(frozen=True)
class Record:
    name: str
    info: TensorInfo
    offset: int


@dataclass(frozen=True)
class LongArray:
    """An array that was stepped over."""

    length: int


def read_header(
    data: mmap.mmap, *, keeps_long_arrays: bool = False
) -> tuple[dict[str, Any], list[Record], int]:
    """Return the keys, the tensor records and where the data starts."""
    cursor = _Cursor(data, keeps_long_arrays)
    _check_signature(*cursor.numbers("4s4s"))
    tensor_count, key_count = cursor.numbers("QQ")
    if max(tensor_count, key_count) > MAX_ENTRIES:
        raise MalformedError(
            f"its header claims {counted(tensor_count, 'tensor')} and {counted(key_count, 'key')}; "
            f"the limit is {MAX_ENTRIES:,} of each"
        )
    keys = _read_keys(cursor, key_count)
    alignment = keys.get("general.alignment", DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment <= 0 or alignment.bit_count() != 1:
        raise MalformedError("its general.alignment is not a power of two")
    records = [_read_record(cursor, alignment) for _ in range(tensor_count)]
    return keys, records, cursor.position + -cursor.position % alignment


class _Cursor:
    """Reads the header's values one after another, and never beyond the file or the limit."""

    def __init__(self, data: mmap.mmap, keeps_long_arrays: bool) -> None:
        self.data = data
        self.keeps_long_arrays = keeps_long_arrays
        self.position = 0

    def skip(self, nbytes: int) -> int:
        """Move on, and return the position before."""
        start, self.position = self.position, self.position + nbytes
        if self.position > MAX_HEADER_BYTES:
            raise DamagedError(
                f"its header takes at least {self.position:,} bytes and the limit is "
                f"{MAX_HEADER_BYTES:,}.",
                "The file is probably corrupt; download it again.",
            )
        if self.position > len(self.data):
            raise truncated(f"it ends after {len(self.data):,} bytes, within its header")
        return start

    def numbers(self, layout: str) -> tuple[Any, ...]:
        layout = f"<{layout}"
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def string(self) -> str:
        start = self.skip(*self.numbers("Q"))
        return self.data[start : self.position].decode(errors="backslashreplace")

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind == STRING:
            return self.string()
        if kind == ARRAY:
            return self._array(depth + 1)
        return self.numbers(_number_code(kind))[0]

    def _array(self, depth: int) -> list[Any] | LongArray:
        if depth > MAX_ARRAY_DEPTH:
            raise MalformedError(f"its header nests arrays more than {MAX_ARRAY_DEPTH} deep")
        kind, length = self.numbers("IQ")
        if length <= MAX_KEPT_VALUES or self.keeps_long_arrays:
            return self._values(kind, length, depth)
        if kind == STRING:
            self._skip_strings(length)
        elif kind == ARRAY:
            for _ in range(length):
                self._array(depth + 1)
        else:
            self.skip(length * struct.calcsize(f"<{_number_code(kind)}"))
        return LongArray(length)

    def _values(self, kind: int, count: int, depth: int) -> list[Any]:
        if kind not in NUMBER_CODES:
            return [self.value(kind, depth) for _ in range(count)]
        code = NUMBER_CODES[kind]
        start = self.skip(count * struct.calcsize(f"<{code}"))
        return list(struct.unpack_from(f"<{count}{code}", self.data, start))

    def _skip_strings(self, count: int) -> None:
        """Hop over a vocabulary. Nearly all the time of opening a text model goes here."""
        length = struct.Struct("<Q")
        data, position = self.data, self.position
        last_start = min(len(data), MAX_HEADER_BYTES) - length.size
        while count and position <= last_start:
            position += length.size + length.unpack_from(data, position)[0]
            count -= 1
        self.skip(position - self.position + count * length.size)


def _number_code(kind: int) -> str:
    if kind not in NUMBER_CODES:
        raise MalformedError(f"its header has a value of the unknown type {kind:,}")
    return NUMBER_CODES[kind]


def _check_signature(magic: bytes, version_bytes: bytes) -> None:
    if magic != MAGIC:
        raise MalformedError("it does not start as a GGUF file does")
    version = int.from_bytes(version_bytes, "little")
    if int.from_bytes(version_bytes, "big") in (1, *VERSIONS):
        raise RefusedError(
            "this is a big-endian GGUF file, which Weightsmith does not open.",
            "Use the little-endian release, or convert it with `gguf-convert-endian`.",
        )
    if version not in VERSIONS:
        raise RefusedError(
            f"this is GGUF version {version}; Weightsmith opens versions "
            f"{' and '.join(map(str, VERSIONS))}.",
            "Use another release of the model.",
        )


def _read_keys(cursor: _Cursor, count: int) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for _ in range(count):
        key = cursor.string()
        if key in keys:
            raise MalformedError(f"its header lists {quoted(key)} twice")
        keys[key] = cursor.value(*cursor.numbers("I"))
    return keys


def _read_record(cursor: _Cursor, alignment: int) -> Record:
    name = cursor.string()
    (rank,) = cursor.numbers("I")
    if rank > MAX_DIMENSIONS:
        raise MalformedError(
            f"tensor {quoted(name)} has {rank:,} dimensions; the limit is {MAX_DIMENSIONS}"
        )
    *sizes, type_number, offset = cursor.numbers(f"{rank}QIQ")
    with about_tensor(name):
        if offset % alignment:
            raise MalformedError(f"its offset {offset:,} is not a multiple of {alignment:,}")
        return Record(name, _stored_info(type_number, sizes), offset)


def _stored_info(type_number: int, sizes: Sequence[int]) -> TensorInfo:
    dtype = GGML_TYPES.get(type_number)
    if dtype is None:
        raise RefusedError(
            f"its ggml type {type_number:,} is withdrawn, too new or a fork's own.",
            "Use another quantization of the model.",
        )
    shape = as_shape(sizes[::-1])
    row_values = shape[-1] if shape else 1
    if row_values % dtype.block_values:
        raise MalformedError(
            f"its rows of {counted(row_values, 'value')} do not fill "
            f"{dtype} blocks of {dtype.block_values}"
        )
    return TensorInfo(dtype, shape)
