"""Write a folder that torch.distributed.checkpoint loads. Its reader describes the format."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...core.staging import new_file
from ...core.tensor_info import Shape
from ...loaders.containers.pickles.values import Global, Placeholder
from ...loaders.containers.training_folders import DCP_METADATA, DCP_SUFFIX
from ...loaders.tensors.lazy import LazyTensor
from .folder import DEFAULT_SHARD_BYTES
from .torch_file import VERSION, Archiver, dumps

_PACKAGE = "torch.distributed.checkpoint"


def write_dcp(tensors: Mapping[str, LazyTensor], folder: Path, archiver: Archiver) -> None:
    """Write {"model": tensors, "checkpoint_version": 3.0}, each tensor as one chunk."""
    files: list[dict[tuple[str, ...], object]] = [{(key,): value for key, value in VERSION.items()}]
    filled = 0
    for name, tensor in tensors.items():
        if filled >= DEFAULT_SHARD_BYTES:
            files.append({})
            filled = 0
        files[-1]["model", name] = tensor
        filled += tensor.info.nbytes

    entries, paths, places = {}, {}, {}
    for number, values in enumerate(files):
        name = f"__0_{number}{DCP_SUFFIX}"
        with new_file(folder / name) as file:
            for path, value in values.items():
                key, offset = ".".join(path), file.tell()
                archiver.save(value, file)
                place = {"relative_path": name, "offset": offset, "length": file.tell() - offset}
                paths[key], (entries[key], index) = path, _describe(key, value)
                places[index] = _made("_StorageInfo", place, module="filesystem")
    tables = {"state_dict_metadata": entries, "planner_data": paths, "storage_data": places}
    with new_file(folder / DCP_METADATA) as file:
        file.write(dumps(_made("Metadata", {**tables, "storage_meta": None, "version": "1.0.0"})))


def _describe(name: str, value: object) -> tuple[Placeholder, Placeholder]:
    """Return a value's entry in the table of tensors, and its key in the table of places."""
    if not isinstance(value, LazyTensor):
        return _made("BytesStorageMetadata"), _made("MetadataIndex", {"fqn": name, "index": None})
    size, corner = _size(value.info.shape), _size((0,) * len(value.info.shape))
    strided = Placeholder(Global("torch.serialization", "_get_layout"), ("torch.strided",))
    contiguous = Placeholder(Global(f"{_PACKAGE}.metadata", "_MEM_FORMAT_ENCODING"), (0,))
    properties = Global("torch", value.info.dtype.name), strided, False, contiguous, False
    entry = {
        "properties": _made("TensorProperties", properties),
        "size": size,
        "chunks": [_made("ChunkStorageMetadata", {"offsets": corner, "sizes": size})],
    }
    index = {"fqn": name, "index": 0, "offset": corner}
    return _made("TensorStorageMetadata", entry), _made("MetadataIndex", index)


def _made(kind: str, state: object = None, module: str = "metadata") -> Placeholder:
    return Placeholder(Global(f"{_PACKAGE}.{module}", kind), (), state)


def _size(shape: Shape) -> Placeholder:
    return Placeholder(Global("torch", "Size"), (shape,))
