"""torch's storages: how a pickle refers to them, and how the legacy format lays them out.

A reference is the tuple ("storage", class, key, device, element count), to which the legacy format
adds None or (view key, offset, count). A legacy file is five pickles (a magic number, a version,
facts about the machine, the saved object, the storage keys) and then, for each key in turn, a
64-bit element count and the elements. Both are little-endian whatever the machine was.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....core.dtypes import DTYPES, DType
from ....core.text import quoted
from ...reading.source import Blob, MalformedError, RefusedError, checked_slice
from ...tensors.stored import as_count
from .unpickler import Buffer, Unpickled, as_key, unpickle
from .values import Global, PersistentId

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
COUNT_BYTES = 8

STORAGE_DTYPES = {
    "UntypedStorage": "uint8",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
    # Quantized tensors are refused, but a legacy file's later offsets depend on their widths.
    "QUInt8Storage": "uint8",
    "QUInt4x2Storage": "uint8",
    "QUInt2x4Storage": "uint8",
    "QInt8Storage": "int8",
    "QInt32Storage": "int32",
}


@dataclass(frozen=True)
class StorageReference:
    """Which storage a tensor lies in, and which elements of it the reference covers."""

    key: Any
    dtype: DType
    count: int
    view: tuple[int, int] | None

    @classmethod
    def parse(cls, reference: PersistentId) -> StorageReference:
        match reference.value:
            case ("storage" | b"storage", Global(_, kind), key, _, count, *rest):
                if kind not in STORAGE_DTYPES:
                    raise RefusedError(
                        f"its storage type {quoted(kind)} is unknown.", "Save it as safetensors."
                    )
                dtype = DTYPES[STORAGE_DTYPES[kind]]
                return cls(as_key(key), dtype, as_count(count, "storage size"), _view(rest))
        raise MalformedError("it refers to something that is not a storage")

    def find(self, storages: Mapping[Any, Blob]) -> Blob:
        """Return the bytes that this reference means."""
        blob, itemsize = storages.get(self.key), self.dtype.itemsize
        if blob is None:
            raise MalformedError("the record with its data is missing")
        if blob.size < self.count * itemsize:
            raise MalformedError(
                f"its storage is truncated to {blob.size:,} of {self.count * itemsize:,} bytes"
            )
        if self.view is not None:
            return checked_slice(blob, self.view[0] * itemsize, self.view[1] * itemsize)
        if blob.size > self.count * itemsize:
            return checked_slice(blob, 0, self.count * itemsize)
        return blob


def _view(rest: list[Any]) -> tuple[int, int] | None:
    match rest:
        case [(_, offset, count)]:
            return as_count(offset, "storage offset"), as_count(count, "storage size")
    return None


def read_legacy(data: Buffer, whole: Blob, start: int) -> tuple[Unpickled, dict[Any, Blob]]:
    """Return a legacy file's pickle and storages. `start` is where its magic number ends."""
    version = unpickle(data, start)
    machine = unpickle(data, version.end)
    saved = unpickle(data, machine.end)
    keys = unpickle(data, saved.end)
    if not isinstance(keys.value, list):
        raise MalformedError("its list of storages is missing")

    references = _references(saved)
    storages: dict[Any, Blob] = {}
    position = keys.end
    for key in map(as_key, keys.value):
        if (reference := references.get(key)) is None:
            raise MalformedError("it lists a storage that nothing refers to")
        size = reference.count * reference.dtype.itemsize
        storages[key] = checked_slice(whole, position + COUNT_BYTES, size)
        # `data` may be only the head of `whole`, which then holds one storage.
        if int.from_bytes(data[position : position + COUNT_BYTES], "little") != reference.count:
            raise MalformedError(f"the storage at byte {position:,} has the wrong size")
        position += COUNT_BYTES + size
    return saved, storages


def _references(saved: Unpickled) -> dict[Any, StorageReference]:
    references = {}
    for persistent_id in saved.persistent_ids:
        match persistent_id.value:
            case ("storage" | b"storage", *_):  # the others hold a pickled module's source code
                reference = StorageReference.parse(persistent_id)
                references[reference.key] = reference
    return references
