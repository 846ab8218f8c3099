"""Write a checkpoint as one file, holding one tensor at a time. `gguf.py` writes GGUF."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from ...core.errors import CheckpointError
from ...core.files import check_output
from ...core.progress import Progress, no_progress
from ...core.staging import new_file, staged_file
from ...core.text import counted, escaped, format_bytes, quoted
from ...formats.dialects.settings import header_entry
from ...formats.targets.gguf_reader import is_diffusion_gguf
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.safetensors import LENGTH_BYTES, METADATA_KEY
from ...loaders.reading.json_files import MAX_JSON_BYTES
from .gguf import check_suffix, write_gguf

ALIGNMENT = 8  # the widest element
LARGE_FILE_BYTES = 64 << 20  # a smaller file is written before a second thread would pay


@dataclass(frozen=True)
class SaveReport:
    """What was written, and the source's notes on what was not."""

    path: Path
    tensor_count: int
    nbytes: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        size = f"{counted(self.tensor_count, 'tensor')}, {format_bytes(self.nbytes)}"
        return "\n".join((f"Wrote {escaped(self.path)}: {size}.", *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "output": str(self.path),
            "tensors": self.tensor_count,
            "bytes": self.nbytes,
            "notes": list(self.notes),
        }


def save_checkpoint(
    checkpoint: Checkpoint,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> SaveReport:
    """Write every tensor, bit for bit. The file appears whole or not at all.

    A diffusion model in GGUF's blocks, and nothing else, goes to a name that ends in .gguf.
    """
    path, is_gguf = Path(path), is_diffusion_gguf(checkpoint)
    check_suffix(path, is_gguf=is_gguf)
    check_output(path, overwrite=overwrite, inputs=(*checkpoint.files, *checkpoint.side_files))
    with staged_file(path, checkpoint.nbytes, overwrite=overwrite) as file:
        nbytes = (write_gguf if is_gguf else _write)(checkpoint, file, progress)
    return SaveReport(path, len(checkpoint), nbytes, checkpoint.notes)


def write_safetensors(checkpoint: Checkpoint, path: Path, progress: Progress) -> None:
    """Write one file of a folder that is being staged."""
    with new_file(path) as file:
        _write(checkpoint, file, progress)


def _write(checkpoint: Checkpoint, raw: BinaryIO, progress: Progress) -> int:
    from .background_file import in_background  # it imports NumPy, which listing does without

    offsets = _offsets(checkpoint)
    header = _header(checkpoint, offsets)
    total_bytes = len(header) + checkpoint.nbytes
    with in_background(raw) if total_bytes >= LARGE_FILE_BYTES else nullcontext(raw) as file:
        written = file.write(header)
        for name, tensor in checkpoint.tensors.items():  # in the order that is cheapest to read
            file.seek(len(header) + offsets[name])
            for piece in tensor.pieces():
                written += file.write(piece)
                del piece  # or it would be held while the next is read
                progress(written / total_bytes)
    return total_bytes


def _offsets(checkpoint: Checkpoint) -> dict[str, int]:
    """The format allows no padding, so tensors that would misalign others go last, widest first."""

    def alignment(name: str) -> int:
        info = checkpoint.info(name)
        return info.dtype.itemsize if info.nbytes % ALIGNMENT else ALIGNMENT

    names = sorted(checkpoint, key=alignment, reverse=True)
    sizes = (checkpoint.info(name).nbytes for name in names)
    return dict(zip(names, accumulate(sizes, initial=0), strict=False))


def _header(checkpoint: Checkpoint, offsets: Mapping[str, int]) -> bytes:
    # transformers 4 refuses a file whose metadata names no format.
    metadata = {"format": "pt", **checkpoint.metadata, **header_entry(checkpoint.config)}
    entries: dict[str, object] = {METADATA_KEY: metadata}
    for name, offset in offsets.items():
        info = checkpoint.info(name)
        if info.dtype.code is None or name == METADATA_KEY:
            is_blocks = info.dtype.block_values > 1
            advice = "Dequantize it first." if is_blocks else "Cast or rename it at its source."
            raise CheckpointError(
                checkpoint.path,
                f"safetensors cannot hold tensor {quoted(name)} ({info.dtype}).",
                advice,
            )
        shape = [*info.shape[:-1], *(n * info.dtype.values_per_element for n in info.shape[-1:])]
        span = [offset, offset + info.nbytes]
        entries[name] = {"dtype": info.dtype.code, "shape": shape, "data_offsets": span}
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    text += b" " * (-len(text) % ALIGNMENT)
    if len(text) > MAX_JSON_BYTES:
        raise CheckpointError(
            checkpoint.path,
            f"its names and metadata take {len(text):,} bytes, and safetensors allows "
            f"{MAX_JSON_BYTES:,}.",
            "Convert its parts one by one.",
        )
    return len(text).to_bytes(LENGTH_BYTES, "little") + text
