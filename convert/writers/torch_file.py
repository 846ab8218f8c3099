"""Write what torch.save would, from lazy tensors, a band of rows at a time and without torch."""

from __future__ import annotations

import pickle
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import BinaryIO

from ...core.progress import Progress
from ...loaders.containers.pickles.storages import STORAGE_DTYPES
from ...loaders.containers.pickles.values import Global, PersistentId, Placeholder
from ...loaders.tensors.lazy import LazyTensor
from ...loaders.tensors.views import Reader

VERSION = {"checkpoint_version": 3.0}  # from which Megatron expects q, k and v to take turns
ALIGNMENT = 64  # torch.load(mmap=True) uses a record's bytes where they lie
LOCAL_HEADER_BYTES, ZIP64_BYTES, EXTRA_HEADER_BYTES = 30, 20, 4
ZIP64_FROM_BYTES = 1 << 30

_STORAGES = {dtype: name for name, dtype in reversed(STORAGE_DTYPES.items())} | {
    "uint8": "ByteStorage"
}


@dataclass
class Archiver:
    """Writes archives, whose tensors have `total_bytes` in all."""

    total_bytes: int
    progress: Progress
    done_bytes: int = 0
    reader: Reader = field(default_factory=Reader)

    def save(self, value: object, file: BinaryIO) -> None:
        """Append an archive of plain data and lazy tensors to a file."""
        tensors: list[LazyTensor] = []
        stream = _Stream(file)
        with zipfile.ZipFile(stream, "w") as archive:  # type: ignore[call-overload]
            records = {"data.pkl": dumps(value, tensors), "byteorder": b"little", "version": b"3\n"}
            for name, data in records.items():
                archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
            for key, tensor in enumerate(tensors):
                member = zipfile.ZipInfo(f"archive/data/{key}")
                is_large = tensor.info.nbytes >= ZIP64_FROM_BYTES
                header = LOCAL_HEADER_BYTES + len(member.filename) + ZIP64_BYTES * is_large
                padding = -(stream.position + header + EXTRA_HEADER_BYTES) % ALIGNMENT
                member.extra = struct.pack("<2sH", b"FB", padding) + b"Z" * padding
                with archive.open(member, "w", force_zip64=is_large) as record:
                    for band in self.reader.bands(tensor):
                        self.done_bytes += record.write(band)
                        self.progress(self.done_bytes / (self.total_bytes or 1))


@dataclass
class _Stream:
    """A file that cannot seek, so that zipfile counts its offsets from where it starts."""

    file: BinaryIO
    position: int = 0

    def write(self, data: bytes) -> int:
        self.position += (written := self.file.write(data))
        return written

    def flush(self) -> None:
        """Leave that to the file's owner."""


def dumps(value: object, tensors: list[LazyTensor] | None = None) -> bytes:
    """Pickle the values that the safe unpickler makes. Lazy tensors are added to `tensors`."""
    body = _instructions(value, [] if tensors is None else tensors)
    return b"".join((pickle.PROTO, b"\2", *body, pickle.STOP))


def _instructions(value: object, tensors: list[LazyTensor]) -> Iterator[bytes]:
    def all_of(*items: object) -> Iterator[bytes]:
        return (code for item in items for code in _instructions(item, tensors))

    match value:
        case LazyTensor():
            tensors.append(value)
            yield from all_of(_rebuild_call(value, key=str(len(tensors) - 1)))
        case Global(module, name):
            yield pickle.GLOBAL + f"{module}\n{name}\n".encode()
        case PersistentId():
            yield from (*all_of(value.value), pickle.BINPERSID)
        case Placeholder(state=None):
            yield from (*all_of(value.callee, value.args), pickle.REDUCE)
        case Placeholder():
            yield from (*all_of(value.callee, value.args), pickle.NEWOBJ)
            yield from (*all_of(value.state), pickle.BUILD)
        case dict():
            pairs = all_of(*(item for pair in value.items() for item in pair))
            yield from (pickle.EMPTY_DICT, pickle.MARK, *pairs, pickle.SETITEMS)
        case list():
            yield from (pickle.EMPTY_LIST, pickle.MARK, *all_of(*value), pickle.APPENDS)
        case tuple():
            yield from (pickle.MARK, *all_of(*value), pickle.TUPLE)
        case str():
            text = value.encode(errors="surrogatepass")
            yield pickle.BINUNICODE + struct.pack("<I", len(text)) + text
        case _:  # a number or None, between the protocol's two bytes and STOP
            yield pickle.dumps(value, protocol=2)[2:-1]


def _rebuild_call(tensor: LazyTensor, key: str) -> Placeholder:
    """Newer dtypes, such as FP8, have no storage class, and are named beside one of bytes."""
    dtype, shape = tensor.info.dtype, tensor.info.shape
    strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
    hooks = Placeholder(Global("collections", "OrderedDict"), ())
    if dtype.name in _STORAGES:
        kind, count = Global("torch", _STORAGES[dtype.name]), tensor.info.numel
        version, more = 2, []
    else:
        kind, count = Global("torch.storage", "UntypedStorage"), tensor.info.nbytes
        version, more = 3, [Global("torch", dtype.name)]
    storage = PersistentId(("storage", kind, key, "cpu", count))
    callee = Global("torch._utils", f"_rebuild_tensor_v{version}")
    return Placeholder(callee, (storage, 0, shape, strides, False, hooks, *more))
