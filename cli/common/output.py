"""What commands that rewrite weights share: their arguments, and writing a file or a folder."""

from __future__ import annotations

import gc
import importlib
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path

from ...convert.writers.folder import DEFAULT_SHARD_BYTES, save_folder
from ...convert.writers.ranks import Ranks
from ...convert.writers.safetensors import SaveReport, save_checkpoint
from ...core.collector import without_cycle_collection
from ...core.errors import OutputError
from ...core.report import Report
from ...core.sizes import DEFAULT_MEMORY_BYTES
from ...loaders.checkpoint import Checkpoint
from .arguments import size
from .bar import progress_bar


@dataclass(frozen=True)
class Conversion:
    """What was done to the weights, and where they went."""

    work: Report
    saved: SaveReport

    def __str__(self) -> str:
        return f"{self.work}\n{self.saved}"

    def to_json(self) -> dict[str, object]:
        work, saved = self.work.to_json(), self.saved.to_json()
        return {**work, **saved, "notes": [*work["notes"], *self.saved.notes]}


def add_conversion_arguments(parser: ArgumentParser, ignored_layers: str) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", type=Path, help="a weights file, an index or a model folder")
    add_output_arguments(parser)
    add(
        "--ignore",
        metavar="LAYER",
        action="append",
        default=[],
        help=f"{ignored_layers}: its name, or re: and a pattern (repeatable)",
    )
    add("--device", default="auto", help="auto, cpu or cuda:N")
    add(
        "--max-memory",
        metavar="SIZE",
        type=size,
        default=DEFAULT_MEMORY_BYTES,
        help="for work on the device; 256M by default",
    )


def add_output_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("destination", metavar="DST", type=Path, help="NAME.safetensors, or else a model folder")
    add(
        "--shard-size",
        metavar="SIZE",
        type=size,
        default=DEFAULT_SHARD_BYTES,
        help="4G by default",
    )
    add("--force", action="store_true", help="replace DST if it exists")


def import_torch() -> None:
    """Keep the cycle collector from torch's objects, now and at exit: a third of its start-up."""
    if "torch" not in sys.modules:
        with without_cycle_collection():
            importlib.import_module("torch")
            gc.freeze()


def is_one_file(arguments: Namespace) -> bool:
    return str(arguments.destination).lower().endswith((".safetensors", ".gguf"))


def save(
    checkpoint: Checkpoint,
    arguments: Namespace,
    ranks: Ranks,
    findings: dict[str, float] | None = None,
) -> SaveReport:
    path, force = arguments.destination, arguments.force
    if is_one_file(arguments) and ranks.count > 1:
        raise OutputError(
            path, "ranks share a job by shards.", "Write a folder, or run one process."
        )
    with progress_bar(path.name) as progress:
        if is_one_file(arguments):
            return save_checkpoint(checkpoint, path, overwrite=force, progress=progress)
        return save_folder(
            checkpoint,
            path,
            shard_bytes=arguments.shard_size,
            overwrite=force,
            findings=findings,
            ranks=ranks,
            progress=progress,
        )
