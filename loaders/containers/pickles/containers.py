"""The three ways in which a pickle of weights lies in a file.

- torch.save since 1.6: a zip archive with NAME/data.pkl, one record NAME/data/KEY per storage,
  and NAME/byteorder.
- torch.save before that: see `storages`.
- pickle.dump: one pickle with its data inside.
"""

from __future__ import annotations

from collections.abc import Mapping
from pickle import PROTO

from ....core.text import examples
from ...checkpoint import Checkpoint
from ...reading.source import Blob, MalformedError, RefusedError, SourceFile, read_range
from .sections import find_weights
from .storages import LEGACY_MAGIC, read_legacy
from .tensors import TensorReader
from .unpickler import MAX_PICKLE_BYTES, Unpickled, unpickle
from .zip_records import ZipRecord, list_records


def open_zip(source: SourceFile, section: str | None) -> Checkpoint:
    """Open what torch.save writes today."""
    return find_weights("torch zip", *load_zip(source), section)


def load_zip(
    source: SourceFile, records: dict[str, ZipRecord] | None = None
) -> tuple[Unpickled, TensorReader]:
    """Return an archive's pickle. `records` are those of an archive that is only part of a file."""
    with source.open() as file:
        records = _torch_records(list_records(source, file) if records is None else records)
        for record in records.values():
            record.check_readable()
        storages: dict[str, Blob] = {
            name.removeprefix("data/"): record
            for name, record in records.items()
            if name.startswith("data/")
        }
        saved, pickle = _unpickle_record(records["data.pkl"])
        return saved, TensorReader(source.path, pickle, storages, _is_big_endian(records))


def open_pickle(source: SourceFile, section: str | None) -> Checkpoint:
    """Open a legacy torch file or a plain pickle."""
    with source.map() as data:
        first = unpickle(data)
        if first.value != LEGACY_MAGIC:
            if data[first.end : first.end + 1] == PROTO:
                raise RefusedError("it holds several pickles in a row.", "Save the weights as one.")
            return find_weights("pickle", first, TensorReader(source.path, source), section)
        saved, storages = read_legacy(data, source, first.end)
        reader = TensorReader(source.path, source, storages)
        return find_weights("torch legacy", saved, reader, section)


def _torch_records(records: dict[str, ZipRecord]) -> dict[str, ZipRecord]:
    """Return the records that lie beside data.pkl, named from there."""
    folders = [name.removesuffix("data.pkl") for name in records if _is_main_pickle(name)]
    if len(folders) != 1:
        raise RefusedError(
            "this zip archive is not one PyTorch checkpoint: it holds "
            f"{examples(records) or 'nothing'}.",
            "Unpack it and open the checkpoint inside.",
        )
    inside = {
        name.removeprefix(folders[0]): record
        for name, record in records.items()
        if name.startswith(folders[0])
    }
    if "constants.pkl" in inside:
        raise RefusedError(
            "this is a TorchScript archive, which is a program and not only weights.",
            "If you trust it, save torch.jit.load(file).state_dict() and open that.",
        )
    return inside


def _unpickle_record(record: ZipRecord) -> tuple[Unpickled, Blob]:
    """Return the record's pickle, and the blob in which the offsets of its array data count."""
    source = record.source
    if record.is_stored:
        with source.open() as file, source.map() as data:
            record.verify(file)
            start = record.seek(file)
            saved = unpickle(data, start, min(start + record.size, source.size))
        return saved, source
    if record.size > MAX_PICKLE_BYTES:
        raise RefusedError(
            f"its compressed pickle unpacks to {record.size:,} bytes and the limit is "
            f"{MAX_PICKLE_BYTES:,}.",
            "Zip it again without compression.",
        )
    return unpickle(read_range(record, 0, record.size)), record


def _is_main_pickle(name: str) -> bool:
    return name.rpartition("/")[2] == "data.pkl"


def _is_big_endian(records: Mapping[str, ZipRecord]) -> bool:
    order = read_range(records["byteorder"], 0, 16) if "byteorder" in records else b"little"
    if order not in (b"little", b"big"):
        raise MalformedError(f"its byte order is {order!r}")
    return order == b"big"
