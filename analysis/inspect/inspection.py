"""`inspect_model`: what a model holds, from its headers and config alone."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ...core.collector import without_cycle_collection
from ...core.errors import WeightsmithError
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import with_config
from ...loaders.containers.shards import NUMBERED, open_numbered
from ...loaders.opening import open_checkpoint
from ...loaders.reading.file_system import DISK
from ...loaders.reading.source import reading
from .cache import clear_cache, load_report, store_report
from .figures import DEFAULT_CONTEXT
from .fingerprints import of_checkpoint, of_path
from .report import ModelReport

__all__ = ["DEFAULT_CONTEXT", "ModelReport", "clear_cache", "inspect_model"]

MAX_CONTEXT = 1 << 40  # keeps the cache's size within what a float can hold


def inspect_model(
    source: str | os.PathLike[str] | Checkpoint,
    *,
    context: int = DEFAULT_CONTEXT,
    cache: bool = True,
    section: str | None = None,
) -> ModelReport:
    """Count a model's parameters, bytes, experts and KV cache, the last at `context` tokens.

    `source` is a checkpoint, or a path and `section` as `open_checkpoint` takes them. Without
    `cache`, the cache of reports is neither read nor written. Raises CheckpointError.
    """
    return inspect_and_open(source, context, cache=cache, section=section)[0]


@without_cycle_collection()
def inspect_and_open(
    source: str | os.PathLike[str] | Checkpoint,
    context: int,
    *,
    cache: bool,
    section: str | None = None,
) -> tuple[ModelReport, Path | Checkpoint]:
    """Also return the checkpoint, or its path where the cache spared opening it."""
    if not 0 < context <= MAX_CONTEXT:
        raise WeightsmithError(f"The context is {context:,} tokens.", f"Give 1 to {MAX_CONTEXT:,}.")
    model = source if isinstance(source, Checkpoint) else Path(source)
    fingerprint = None
    if cache:
        fingerprint = of_path(model, section) if isinstance(model, Path) else of_checkpoint(model)
    report = load_report(fingerprint) if fingerprint else None
    is_cached, path = report is not None, model if isinstance(model, Path) else model.path
    if report is None:
        from .census import take_census

        model = open_whole(model, section) if isinstance(model, Path) else model
        report = take_census(model)
        if fingerprint and fingerprint.files.issuperset(model.files):
            store_report(fingerprint, report)
    return replace(report, path=_shown(path), context=context, cached=is_cached), model


def open_whole(path: Path, section: str | None) -> Checkpoint:
    """Take one shard to mean the model that it is a part of, which is never reported smaller."""
    checkpoint = open_checkpoint(path, section=section)
    shard = NUMBERED.search(path.name)
    if shard is None or len(checkpoint.files) > 1 or checkpoint.format == "gguf":
        return checkpoint
    with reading(path):
        whole = with_config(open_numbered(path, section, DISK), path.parent)
    return whole.noting("This file is a shard. The figures are those of all shards together.")


def _shown(path: Path) -> str:
    """A Path keeps only one slash of hf://."""
    text = path.as_posix()
    return text.replace("/", "//", 1) if text.startswith("hf:/") else str(path)
