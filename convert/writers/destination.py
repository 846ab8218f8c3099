"""The folder that a model goes to: whether it may be replaced, and what is copied into it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ...core.errors import OutputError
from ...core.files import REPLACE, check_free_space, check_name, check_not_input, writing
from ...core.inputs import was_read
from ...core.staging import Stage
from ...core.text import escaped, examples
from ...formats.pipelines import PIPELINE
from ...formats.targets.gguf_reader import is_diffusion_gguf
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import is_weights_name
from ...loaders.containers.training_folders import ITERATION
from .model_parts import files_under, foreign_files

OTHER_WEIGHTS = (".h5", ".msgpack", ".onnx", ".onnx_data", ".ot", ".tflite")
TEXT_SUFFIXES = (".json", ".jinja", ".txt", ".md", ".model", ".py", ".yaml", ".tiktoken")


def _check(stage: Stage, source: Checkpoint, *, overwrite: bool) -> None:
    """Refuse a destination whose loss would be more than one model."""
    path, target, refusal = stage.path, stage.target, partial(OutputError, stage.path)
    if source.format == PIPELINE:
        raise refusal("a pipeline is not one model.", "Convert each component's folder.")
    if is_diffusion_gguf(source):
        raise refusal("a GGUF is one file, not a folder.", "Save it as NAME.gguf.")
    if is_weights_name(path.name):
        raise refusal("only safetensors is written.", "Name a .safetensors file or a folder.")
    check_name(path)
    with writing(path):
        if not target.exists():
            return
        inputs = (source.path, *source.files, *source.side_files)
        # A link's own folders count, and its target's.
        places = [p for f in inputs for p in (f.resolve(), f.parent.resolve() / f.name)]
        check_not_input(path, {held for place in places for held in (place, *place.parents)})
        if not target.is_dir():
            raise refusal("this is a file or a device.", "Give the name of a folder.")
        if Path.cwd().is_relative_to(target):
            raise refusal("the working directory cannot be replaced.", "Name a new folder.")
        if any(map(was_read, files_under(target))):
            raise refusal("this holds an input, and inputs are never changed.", "Rename it.")
        if foreign := foreign_files(target, _side_files(source)):
            problem = f"this holds more than a model ({examples(foreign)}), and is never replaced."
            raise refusal(problem, "Move those files out, or choose another name.")
        is_empty = not any(target.iterdir())
    if not is_empty and not overwrite:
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
                kept = escaped(stage.folder)
                error.advice += f" The same command carries on from the shards in {kept}."
            raise


def copy_side_files(source: Checkpoint, folder: Path) -> None:
    for name, file in _side_files(source).items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(file, folder / name)


def _side_files(source: Checkpoint) -> dict[str, Path]:
    """The tokenizer and the like, with subfolders that hold only such files."""
    files = {file.name: file for file in source.side_files if file.suffix not in OTHER_WEIGHTS}
    for subfolder in filter(_holds_only_text, _subfolders(source)):
        files |= {f"{subfolder.name}/{file.name}": file for file in subfolder.iterdir()}
    return files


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
