"""`inspect_model`: what a model holds, from its headers and config alone."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ..core.errors import WeightsmithError
from ..loaders.checkpoint import Checkpoint
from ..loaders.opening import open_checkpoint
from . import fingerprints
from .cache import clear_cache, load_report, store_report
from .census import take_census
from .report import DEFAULT_CONTEXT, ModelReport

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
    if not 0 < context <= MAX_CONTEXT:
        raise WeightsmithError(f"The context is {context:,} tokens. Give 1 to {MAX_CONTEXT:,}.")
    model = source if isinstance(source, Checkpoint) else Path(source)
    fingerprint = _fingerprint(model, section) if cache else None
    report = load_report(fingerprint) if fingerprint else None
    is_cached = report is not None
    if report is None:
        checkpoint = open_checkpoint(model, section=section) if isinstance(model, Path) else model
        report = take_census(checkpoint)
        if fingerprint and fingerprint.files.issuperset(checkpoint.files):
            store_report(fingerprint, report)
    path = model if isinstance(model, Path) else model.path
    return replace(report, path=str(path), context=context, cached=is_cached)


def _fingerprint(model: Path | Checkpoint, section: str | None) -> fingerprints.Fingerprint | None:
    """Return None for a checkpoint without files, of which a change would not show."""
    if isinstance(model, Path):
        return fingerprints.of_path(model, section)
    return fingerprints.of_checkpoint(model) if model.files else None
