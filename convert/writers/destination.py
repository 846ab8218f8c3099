"""The folder that a model goes to: whether it may be replaced, and what is copied into it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ...core.errors import OutputError
from ...core.files import REPLACE, check_free_space, check_name, check_not_input, writing
from ...core.staging import Stage
from ...core.text import examples
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import SIDE_WEIGHTS, is_weights_name
from ...loaders.containers.training_folders import ITERATION, MANIFEST, RELEASE, UNTRAINED

OTHER_WEIGHTS = (".h5", ".msgpack", ".onnx", ".onnx_data", ".ot", ".tflite")
TEXT_SUFFIXES = (".json", ".jinja", ".txt", ".md", ".model", ".py", ".yaml", ".tiktoken")
_OWN_WEIGHTS = re.compile(r"(pytorch_|diffusion_pytorch_|adapter_)?model\b")


def _check(stage: Stage, source: Checkpoint, *, overwrite: bool) -> None:
    """Refuse a destination whose loss would be more than one model."""
    path, target, refusal = stage.path, stage.target, partial(OutputError, stage.path)
    if source.format == "diffusers pipeline":
        raise refusal("a pipeline is not one model.", "Convert each component's folder.")
    if is_weights_name(path.name):
        raise refusal("only safetensors is written.", "Name a .safetensors file or a folder.")
    check_name(path)
    with writing(path):
        if not target.exists():
            return
        inputs = (source.path, *source.files)  # a link's own folders count, and its target's
        places = [p for f in inputs for p in (f.resolve(), f.parent.resolve() / f.name)]
        check_not_input(path, {held for place in places for held in (place, *place.parents)})
        if not target.is_dir():
            raise refusal("this is a file or a device.", "Give the name of a folder.")
        if Path.cwd().is_relative_to(target):
            raise refusal("the working directory cannot be replaced.", "Name a new folder.")
        entries = list(target.iterdir())
        if entries and not _is_one_model(entries, source):
            raise refusal("this holds more than a model, and is never replaced.", "Rename it.")
    if entries and not overwrite:
        raise refusal("the folder exists.", "Choose another name.", REPLACE)


def stage_of(path: Path) -> Stage:
    """A folder that is a link is replaced where it really is."""
    return Stage(path, Path(os.path.realpath(path)))


@contextmanager
def staged_folder(
    stage: Stage, source: Checkpoint, needed_bytes: int, *, overwrite: bool, job: str = ""
) -> Iterator[Path]:
    """Yield a folder that takes its name only if the block ends without an error.

    Nothing is left after bad input or a cancelled node. After other failures, a `job` with a
    fingerprint finds its finished shards in the folder when it runs again.
    """
    _check(stage, source, overwrite=overwrite)
    with stage.held(job):
        try:
            with writing(stage.path):
                stage.new.mkdir(exist_ok=True)
                for half_written in stage.folder.glob("*.safetensors"):
                    half_written.unlink()
                finished_bytes = sum(file.stat().st_size for file in stage.new.iterdir())
                check_free_space(stage.path, needed_bytes - finished_bytes, on=stage.folder)
                yield stage.new
                _check(stage, source, overwrite=overwrite)  # hours may have passed
                stage.publish(overwrite=overwrite)
        except (KeyboardInterrupt, OutputError, RuntimeError) as error:  # the last: a lost rank
            stage.is_kept |= bool(job) and any(stage.new.glob("*.safetensors"))
            if job and stage.is_kept and isinstance(error, OutputError):
                error.advice += f" The same command carries on from the shards in {stage.folder}."
            raise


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
