"""`reshard`: any model, in any layout, to any other."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.collector import without_cycle_collection
from ...core.errors import LayoutError, OutputError
from ...core.layout import Layout
from ...core.progress import Progress, no_progress
from ...core.text import counted, escaped, format_bytes
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import is_weights_name
from ...loaders.megatron.fitting import fit, remarks
from ...loaders.megatron.origin import UNFUSED
from ...loaders.opening import training_folder_at
from ..writers.destination import left_out_notes
from .cutting import cut, widths, with_engine_names
from .outputs import Output
from .preparing import prepare
from .recipe import DCP, FORMATS, HF, Recipe, read_layout, recipe_of
from .sources import open_source, origin_of

StrPath = str | os.PathLike[str]
LayoutLike = Layout | Recipe | Mapping[str, Any] | StrPath


@dataclass(frozen=True)
class ReshardReport:
    path: Path
    target: Layout | str
    tensor_count: int
    """Of what was written, under Hugging Face's names."""
    files: tuple[str, ...]
    """Every file under `path`."""
    nbytes: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        form = "in Hugging Face's format" if self.target == HF else "as a DCP folder"
        if isinstance(self.target, Layout):
            form = f"in {counted(self.target.rank_count, 'rank file')} ({self.target})"
        size = f"{counted(self.tensor_count, 'tensor')} {form}, {format_bytes(self.nbytes)}"
        return "\n".join((f"Wrote {escaped(self.path)}: {size}.", *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "output": str(self.path),
            "layout": self.target if isinstance(self.target, str) else self.target.to_json(),
            "tensors": self.tensor_count,
            "files": list(self.files),
            "bytes": self.nbytes,
            "notes": list(self.notes),
        }


def reshard(
    source: Checkpoint | StrPath | None,
    destination: StrPath | None,
    layout: LayoutLike,
    *,
    source_layout: LayoutLike | None = None,
    config: StrPath | None = None,
    first_copy: bool = False,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> ReshardReport:
    """Write a model or a PEFT LoRA in another layout, bit for bit and a few rows at a time.

    `layout` is a Layout, a layout file or what one holds, or "hf", "dcp" or "dcp-megatron". A
    `source` or `destination` of None is the folder that the layout file names. `config` is a
    config.json, or the folder of the model that training started from. `first_copy` takes the
    first rank's copy of a tensor, where the default is to refuse copies that differ.
    Raises LayoutError, CheckpointError or OutputError, and leaves no output then.
    """
    recipe = _recipe(layout)
    origin, path = _ends(source, destination, recipe)
    described = recipe if source_layout is None else _about_source(_recipe(source_layout), recipe)
    is_whole = isinstance(origin, Path) and training_folder_at(origin) is None
    if is_whole and recipe.target == HF and recipe.source_layout:
        recipe = replace(recipe, target=recipe.source_layout)  # one file for both directions
    with without_cycle_collection():
        given = None if config is None else Path(config)
        checkpoint = open_source(origin, described, given, first_copy=first_copy)
    checkpoint = checkpoint.noting(*recipe.notes, *left_out_notes(checkpoint))
    output = Output(path, checkpoint, overwrite, progress, described.files)
    if recipe.target == HF:
        output.hugging_face()
    elif recipe.target == DCP:
        output.dcp(checkpoint.tensors, {}, origin_of(checkpoint))
    else:
        output = _write_cut(output, recipe)
    written = output.source
    files = sorted(file for file in path.rglob("*") if file.is_file())
    names = tuple(file.relative_to(path).as_posix() for file in files)
    nbytes = sum(file.stat().st_size for file in files)
    return ReshardReport(path, recipe.target, len(written), names, nbytes, written.notes)


def _write_cut(output: Output, recipe: Recipe) -> Output:
    layout = recipe.target if isinstance(recipe.target, Layout) else Layout()
    with without_cycle_collection():
        job = prepare(output.source, recipe, layout)
        layout = fit(layout, job.weights.model, widths(job.weights))
        job.weights.check_complete()
        files = list(cut(job.weights, layout))
        if "transformer_engine" in recipe.switches:
            files = [(name, list(map(with_engine_names, chunks))) for name, chunks in files]
        source = replace(job.source, tensors=job.weights.to_hf())
    output = replace(output, source=source.noting(*remarks(layout, job.weights.model)))
    if isinstance(recipe.target, Layout):
        output.rank_files(files, job.weights.untrained, replace(job.origin, layout=layout))
    else:
        ((_, (tensors,)),) = files
        output.dcp(tensors, job.weights.untrained, job.origin)
    return output


def _recipe(layout: LayoutLike) -> Recipe:
    if isinstance(layout, Recipe):
        return layout
    if isinstance(layout, Layout):
        return Recipe(layout)
    if isinstance(layout, Mapping):
        return recipe_of(layout)
    is_format = isinstance(layout, str) and layout.lower() in FORMATS
    return Recipe(str(layout).lower()) if is_format else read_layout(layout)


def _about_source(source: Recipe, recipe: Recipe) -> Recipe:
    """Join what two files say of the source. How the output is fused says nothing of it."""
    switches = recipe.switches if recipe.target == HF else recipe.switches - {UNFUSED}
    return replace(
        source if source.folders else recipe,
        target=HF,
        source_layout=source.layout,
        switches=source.switches | switches,
        counts={**source.counts, **recipe.counts},
        model_prefix=source.model_prefix or recipe.model_prefix,
        files=(*source.files, *recipe.files),
    )


def _ends(
    source: Checkpoint | StrPath | None, destination: StrPath | None, recipe: Recipe
) -> tuple[Checkpoint | Path, Path]:
    keys = ("mm_dir", "save_hf_dir") if recipe.target == HF else ("hf_dir", "mm_dir")
    if source is None:
        source = recipe.folder("source_dir", keys[0])
    named = recipe.folders.get("target_dir") or recipe.folders.get(keys[1])
    if destination is None and named:
        destination = os.path.expanduser(named)  # noqa: PTH111
    if source is None or destination is None:
        raise LayoutError(
            "There is no source or no destination.",
            f"Give both, or a layout file with {' and '.join(keys)}.",
        )
    path = Path(destination)
    if is_weights_name(path.name):
        raise OutputError(path, "resharding writes a folder.", "Give a name without this suffix.")
    return source if isinstance(source, Checkpoint) else Path(source), path
