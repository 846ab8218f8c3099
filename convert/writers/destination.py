"""The folder that a model goes to: whether it may be replaced, and what is copied into it."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core.errors import OutputError
from ...core.files import (
    REPLACE,
    check_free_space,
    check_name,
    parents_of,
    patiently,
    writing,
)
from ...core.text import examples
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import SIDE_WEIGHTS, is_weights_name
from ...loaders.containers.training_folders import ITERATION, MANIFEST, RELEASE, UNTRAINED

OTHER_WEIGHTS = (".h5", ".msgpack", ".onnx", ".onnx_data", ".ot", ".tflite")
TEXT_SUFFIXES = (".json", ".jinja", ".txt", ".md", ".model", ".py", ".yaml", ".tiktoken")
_OWN_WEIGHTS = re.compile(r"(pytorch_|diffusion_pytorch_|adapter_)?model\b")


def check_destination(path: Path, target: Path, source: Checkpoint, *, overwrite: bool) -> None:
    """Refuse a destination whose loss would be more than one model. `target` is its real path."""
    if source.format == "diffusers pipeline":
        raise OutputError(path, "a pipeline is not one model.", "Convert each component's folder.")
    if is_weights_name(path.name):
        raise OutputError(
            path, "only safetensors is written.", "Name a .safetensors file or a folder."
        )
    check_name(path)
    with writing(path):
        if not target.exists():
            return
        inputs = (source.path, *source.files)
        places = [p for f in inputs for p in (f.resolve(), f.parent.resolve() / f.name)]
        if any(place.is_relative_to(target) for place in places):
            raise OutputError(
                path, "this is also an input, and inputs are never changed.", "Rename it."
            )
        if not target.is_dir():
            raise OutputError(path, "this is a file or a device.", "Give the name of a folder.")
        if Path.cwd().is_relative_to(target):
            raise OutputError(
                path, "the working directory cannot be replaced.", "Name a new folder."
            )
        entries = list(target.iterdir())
        if entries and not _is_one_model(entries, source):
            raise OutputError(
                path, "this holds more than a model, and is never replaced.", "Rename it."
            )
    if entries and not overwrite:
        raise OutputError(path, "the folder exists.", "Choose another name.", REPLACE)


@contextmanager
def staged_folder(
    path: Path, source: Checkpoint, needed_bytes: int, *, overwrite: bool
) -> Iterator[Path]:
    """Yield an empty folder that takes the name `path` only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    check_destination(path, target, source, overwrite=overwrite)
    hidden = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    with parents_of(target), writing(path):
        try:
            remove_abandoned(target)
            check_free_space(path, needed_bytes, on=target.parent)
            (hidden / "new").mkdir(parents=True)
            yield hidden / "new"
            check_destination(path, target, source, overwrite=overwrite)  # hours may have passed
            take_name(hidden / "new", target)
        except OutputError as error:
            raise OutputError(path, error.problem, error.advice, error.option) from error
        finally:
            shutil.rmtree(hidden, ignore_errors=True)


def remove_abandoned(target: Path, keep: Path | None = None) -> None:
    """Remove the hidden folders that killed jobs left for a destination."""
    abandoned = re.compile(rf"\.{re.escape(target.name)}\.[0-9a-f]+\.partial")
    for folder in target.parent.iterdir():
        if abandoned.fullmatch(folder.name) and folder != keep:
            shutil.rmtree(folder)


def take_name(folder: Path, target: Path) -> None:
    """Rename a folder. What had the name is removed afterwards, or put back if that fails."""
    old = folder.with_suffix(".replaced")
    if target.exists():
        patiently(target.rename, old)
    try:
        patiently(folder.rename, target)
    except BaseException:
        if old.exists():
            patiently(old.rename, target)
        raise
    shutil.rmtree(old, ignore_errors=True)


def copy_side_files(source: Checkpoint, folder: Path) -> None:
    """Copy the tokenizer and the like, with subfolders that hold only such files."""
    for file in source.side_files:
        if file.suffix not in OTHER_WEIGHTS:
            shutil.copyfile(file, folder / file.name)
    for subfolder in filter(_holds_only_text, _subfolders(source)):
        (folder / subfolder.name).mkdir(exist_ok=True)
        for file in subfolder.iterdir():
            shutil.copyfile(file, folder / subfolder.name / file.name)


def left_out_notes(source: Checkpoint) -> list[str]:
    names = [folder.name for folder in _subfolders(source) if not _holds_only_text(folder)]
    return [f"Subfolders that were not copied: {examples(names, limit=8)}."] if names else []


def _subfolders(source: Checkpoint) -> list[Path]:
    """A training run's iterations are its weights, not something beside them."""
    entries = sorted(source.path.iterdir()) if source.path.is_dir() else []
    folders = [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    return [folder for folder in folders if not ITERATION.fullmatch(folder.name)]


def _holds_only_text(folder: Path) -> bool:
    return all(file.is_file() and file.suffix in TEXT_SUFFIXES for file in folder.iterdir())


def _is_one_model(entries: list[Path], source: Checkpoint) -> bool:
    weights = [entry for entry in entries if is_weights_name(entry.name)]
    is_resharded = any(entry.name == MANIFEST for entry in entries)
    copied = {path.name for path in source.side_files}

    def belongs(entry: Path) -> bool:
        if is_resharded and entry.name in (RELEASE, UNTRAINED):
            return True  # but never a training run's iterations
        if entry.is_dir():
            return _holds_only_text(entry)
        if entry in weights:
            return _OWN_WEIGHTS.match(entry.name) is not None or entry.name in SIDE_WEIGHTS
        return entry.suffix in TEXT_SUFFIXES or entry.name in copied or entry.name.startswith(".")

    return (is_resharded or bool(weights)) and all(map(belongs, entries))
