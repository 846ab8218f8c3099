"""Write a diffusion model as a GGUF file. `loaders/containers/gguf/header.py` has the layout.

A tensor that ggml cannot describe, because it has over four axes or rows that are not whole blocks,
is stored under another shape. Its true one is then in a key, where ComfyUI-GGUF looks for it.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import BinaryIO

from ...core.errors import OutputError
from ...core.progress import Progress
from ...core.tensor_info import Shape, TensorInfo
from ...formats.dialects.gguf import METADATA_KEYS
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.gguf.file import SHAPE_PREFIX
from ...loaders.containers.gguf.header import (
    ARRAY,
    DEFAULT_ALIGNMENT,
    GGML_TYPES,
    MAGIC,
    STRING,
    VERSIONS,
)

SUFFIX = ".gguf"
UINT32, INT32 = 4, 5
GGML_AXES = 4
QUANTIZATION_VERSION = 2  # of the blocks' layouts
TYPE_NUMBERS = {dtype: number for number, dtype in GGML_TYPES.items()}
# Keys that describe the file that the tensors came from, and would misdescribe this one.
STALE_KEYS = ("general.alignment", "split.", "GGUF.", "modelspec.hash_", SHAPE_PREFIX)


def check_suffix(path: Path, *, is_gguf: bool) -> None:
    """Refuse a name from which ComfyUI would pick the wrong loader."""
    if is_gguf and path.suffix.lower() != SUFFIX:
        raise OutputError(
            path,
            "a model in GGUF's blocks is written as one GGUF file.",
            f"End the name in {SUFFIX}. Dequantize it first, or choose another format, "
            "to get safetensors.",
        )
    if not is_gguf and path.suffix.lower() == SUFFIX:
        raise OutputError(
            path,
            "only a diffusion model that is quantized to a GGUF format is written as GGUF.",
            "Quantize to one, such as gguf-q8_0, or end the name in .safetensors.",
        )


def write_gguf(checkpoint: Checkpoint, file: BinaryIO, progress: Progress) -> int:
    """Write one tensor at a time, and return the file's size."""
    total_bytes = gguf_bytes(checkpoint)
    written = file.write(_header(checkpoint))
    for tensor in checkpoint.tensors.values():
        for piece in tensor.pieces():
            written += file.write(piece)
            del piece  # or it would be held while the next is read
            progress(written / total_bytes)
        written += file.write(bytes(-written % DEFAULT_ALIGNMENT))
    return written


def gguf_bytes(checkpoint: Checkpoint) -> int:
    """Return the size that the file will have."""
    data = sum(aligned(checkpoint.info(name).nbytes) for name in checkpoint)
    return len(_header(checkpoint)) + data


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % DEFAULT_ALIGNMENT


def _header(checkpoint: Checkpoint) -> bytes:
    keys, records, offset = _keys(checkpoint.metadata), [], 0
    for name in checkpoint:
        info = checkpoint.info(name)
        shape, rank = _stored_shape(info), len(info.shape)
        if rank and shape != info.shape:
            keys[SHAPE_PREFIX + name] = struct.pack(f"<IIQ{rank}i", ARRAY, INT32, rank, *info.shape)
        place = len(shape), *reversed(shape), TYPE_NUMBERS[info.dtype], offset
        records.append(_string(name) + struct.pack(f"<I{len(shape)}QIQ", *place))
        offset += aligned(info.nbytes)
    start = MAGIC + struct.pack("<IQQ", VERSIONS[-1], len(records), len(keys))
    header = b"".join((start, *(_string(key) + value for key, value in keys.items()), *records))
    return header.ljust(aligned(len(header)), b"\0")


def _keys(metadata: Mapping[str, str]) -> dict[str, bytes]:
    """Return each key's type and value. All but ggml's two numbers are text, as in safetensors."""
    file_type, version = METADATA_KEYS
    keys = {}
    for key, value in {**metadata, version: str(QUANTIZATION_VERSION)}.items():
        if key in (file_type, version) and value.isdecimal():
            keys[key] = struct.pack("<II", UINT32, int(value))
        elif key and not key.startswith(STALE_KEYS):
            keys[key] = struct.pack("<I", STRING) + _string(value)
    return keys


def _stored_shape(info: TensorInfo) -> Shape:
    shape, block = info.shape or (1,), info.dtype.block_values  # ComfyUI-GGUF fails on a scalar
    if shape[-1] % block:
        return info.numel // block, block
    return (prod(shape[: 1 - GGML_AXES]), *shape[1 - GGML_AXES :]) if shape[GGML_AXES:] else shape


def _string(text: str) -> bytes:
    encoded = text.encode(errors="replace")
    return struct.pack("<Q", len(encoded)) + encoded
