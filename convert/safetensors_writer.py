"""Write a checkpoint as one safetensors file, holding one tensor at a time."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import CheckpointError
from ..core.files import atomic_write, check_output
from ..core.progress import Progress, no_progress
from ..core.text import counted, format_bytes, quoted
from ..loaders.checkpoint import Checkpoint
from ..loaders.json_files import MAX_JSON_BYTES
from ..loaders.safetensors_file import LENGTH_BYTES, METADATA_KEY


@dataclass(frozen=True)
class SaveReport:
    """What was written, and the source's notes on what was not."""

    path: Path
    tensor_count: int
    nbytes: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        size = f"{counted(self.tensor_count, 'tensor')}, {format_bytes(self.nbytes)}"
        return "\n".join((f"Wrote {self.path}: {size}.", *self.notes))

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
    """Write every tensor, bit for bit. The file appears whole or not at all."""
    path = Path(path)
    check_output(path, overwrite=overwrite, inputs=(*checkpoint.files, *checkpoint.side_files))
    # The format allows no padding, so only putting the widest first keeps every tensor aligned.
    names = sorted(checkpoint, key=lambda name: -checkpoint.info(name).dtype.itemsize)
    header = _header(checkpoint, names)
    total_bytes = len(header) + checkpoint.nbytes
    with atomic_write(path, total_bytes) as file:
        written = file.write(header)
        for name in names:
            written += file.write(checkpoint.tensors[name].read_bytes())
            progress(written / total_bytes)
    return SaveReport(path, len(names), total_bytes, checkpoint.notes)


def _header(checkpoint: Checkpoint, names: Sequence[str]) -> bytes:
    # transformers 4 refuses a file whose metadata names no format.
    entries: dict[str, object] = {METADATA_KEY: {"format": "pt", **checkpoint.metadata}}
    position = 0
    for name in names:
        info = checkpoint.info(name)
        if info.dtype.code is None or name == METADATA_KEY:
            raise CheckpointError(
                checkpoint.path,
                f"safetensors cannot hold tensor {quoted(name)} ({info.dtype}). "
                "Cast or rename it where it was made.",
            )
        shape = [*info.shape[:-1], *(n * info.dtype.values_per_element for n in info.shape[-1:])]
        offsets = [position, position + info.nbytes]
        entries[name] = {"dtype": info.dtype.code, "shape": shape, "data_offsets": offsets}
        position += info.nbytes
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    text += b" " * (-len(text) % LENGTH_BYTES)
    if len(text) > MAX_JSON_BYTES:
        raise CheckpointError(
            checkpoint.path,
            f"its names and metadata take {len(text):,} bytes, and safetensors allows "
            f"{MAX_JSON_BYTES:,}. Convert its parts one by one.",
        )
    return len(text).to_bytes(LENGTH_BYTES, "little") + text
