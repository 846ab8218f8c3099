"""`open_checkpoint`: any file or folder of weights as one lazy mapping."""

from __future__ import annotations

import os
from pathlib import Path

from ..core.collector import without_cycle_collection
from ..core.errors import CheckpointError
from .checkpoint import Checkpoint
from .containers.files import container_of, open_file
from .containers.folders import holds_weights, is_model_file, open_folder, with_config
from .containers.shards import NUMBERED, open_index, open_numbered
from .containers.training_folders import TrainingFolder, find_training_folder
from .reading.file_system import DISK, FileSystem
from .reading.source import reading

# What DataParallel and torch.compile put in front of every name.
WRAPPER_PREFIXES = ("module.", "_orig_mod.")
MAX_WRAPPER_PREFIXES = 8


def open_checkpoint(path: str | os.PathLike[str], *, section: str | None = None) -> Checkpoint:
    """Open safetensors, GGUF, a PyTorch pickle, an index of shards or a model folder.

    A folder of Megatron's rank files or of torch.distributed.checkpoint opens as the whole model.
    Only headers are read, and nothing that a file names is imported or called. `section` is the
    dotted path of the weights inside a pickle, such as "model_ema"; by default they are found.
    Raises CheckpointError, here or when a damaged tensor is read.
    """
    return open_in(DISK, Path(path), section)


@without_cycle_collection()
def open_in(file_system: FileSystem, path: Path, section: str | None = None) -> Checkpoint:
    with reading(path):
        if file_system is DISK and (training := training_folder_at(path)):
            from .megatron.folder import open_training_folder

            checkpoint = open_training_folder(training, section)
        elif file_system.is_folder(path):
            checkpoint = open_folder(path, section, file_system)
        elif (container := container_of(file_system.source(path))) == "json":
            checkpoint = open_index(path, section, file_system)
            checkpoint = with_config(checkpoint, path.parent, file_system)
        elif container == "gguf" and NUMBERED.search(path.name):
            checkpoint = open_numbered(path, section, file_system)
        else:
            checkpoint = open_file(path, section, file_system)
            if is_model_file(path) and file_system.is_file(path.with_name("config.json")):
                checkpoint = with_config(checkpoint, path.parent, file_system)
            elif (shard := NUMBERED.search(path.name)) and int(shard[2]) > 1:
                checkpoint = checkpoint.noting(
                    "This is only one shard of a model. Open its folder for all of them."
                )
    if not checkpoint:
        raise CheckpointError(path, "it holds no tensors.", "Check that it is the model's file.")
    return without_wrapper_prefixes(checkpoint)


def training_folder_at(path: Path) -> TrainingFolder | None:
    """Return the rank files or DCP files that a path means. A folder's own weights come first."""
    with reading(path):
        return None if path.is_dir() and holds_weights(path) else find_training_folder(path)


def without_wrapper_prefixes(checkpoint: Checkpoint) -> Checkpoint:
    for _ in range(MAX_WRAPPER_PREFIXES):
        shared = [p for p in WRAPPER_PREFIXES if all(name.startswith(p) for name in checkpoint)]
        if not shared:
            break
        checkpoint = checkpoint.under(shared[0]).noting(f"Removed '{shared[0]}' from every name.")
    return checkpoint
