"""Model folders: which of their files are the weights."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from ...core.errors import CheckpointError
from ...core.text import escaped, examples, quoted
from ..checkpoint import Checkpoint
from ..reading.file_system import DISK, FileSystem
from ..reading.json_files import read_object
from ..reading.source import DamagedError
from .files import open_file
from .shards import NUMBERED, open_index, open_numbered
from .training_folders import MEGATRON_FILES, UNTRAINED

_PICKLE_SUFFIXES = (".bin", ".pth", ".pt", ".ckpt", ".pkl", ".pth.tar")
WEIGHT_SUFFIXES = (".safetensors", ".sft", ".gguf", *_PICKLE_SUFFIXES)
INDEX = re.compile(r"(\.\w+)\.index(\.\w+)?\.json$", re.IGNORECASE)  # format, variant
PEFT_PREFIX = "base_model.model."  # of every name in a LoRA that PEFT saved
PIPELINE_INDEX = "model_index.json"
SIDE_WEIGHTS = ("spk_dict.pt",)  # Qwen2.5-Omni's voices, without which it does not load

_STANDARD_NAME = re.compile(
    r"(model|pytorch_model|diffusion_pytorch_model|adapter_model)(?P<variant>\.\w+)?\.\w+",
    re.IGNORECASE,
)
_WEIGHTLESS_CLASS = re.compile(r"Scheduler|Tokenizer|Processor|FeatureExtractor|Guid|Watermark")
# What transformers' Trainer and Accelerate leave beside the weights.
_TRAINING_FILE = re.compile(r"training_args|optimizer|scheduler|scaler|rng_state|random_states")


def is_weights_name(name: str) -> bool:
    """Tell whether a file in a folder may be weights. Its content then decides what it is."""
    return _as_one_file(name).lower().endswith(WEIGHT_SUFFIXES) and not name.startswith(".")


def open_folder(folder: Path, section: str | None, file_system: FileSystem) -> Checkpoint:
    """Open a transformers or diffusers folder, or any folder with one checkpoint in it."""
    if file_system.is_file(folder / PIPELINE_INDEX):
        return _open_pipeline(folder, section, file_system)
    return _open_model(folder, section, file_system)


def holds_weights(folder: Path) -> bool:
    """Tell whether a folder has weights of its own, apart from what its subfolders hold."""
    names = _candidates(_files_in(folder, DISK)).keys()
    return bool(names - {UNTRAINED, *MEGATRON_FILES, *SIDE_WEIGHTS})


def _open_model(folder: Path, section: str | None, file_system: FileSystem) -> Checkpoint:
    candidates = _candidates(_files_in(folder, file_system))
    if not candidates:
        raise CheckpointError(
            folder,
            f"this folder holds no weights ({', '.join(WEIGHT_SUFFIXES)}).",
            "Give the folder that has them, or the file itself.",
        )
    ranks = {name: _rank(name, file) for name, file in candidates.items()}
    best = min(ranks.values())
    tied = [name for name, rank in ranks.items() if rank == best]
    if len(tied) > 1:
        raise CheckpointError(
            folder,
            f"this folder holds several checkpoints: {examples(tied, 5)}.",
            "Open one of them.",
        )
    path = candidates.pop(tied[0])
    if INDEX.search(path.name):
        checkpoint = open_index(path, section, file_system)
    elif NUMBERED.search(path.name):
        checkpoint = open_numbered(path, section, file_system)
    else:
        checkpoint = open_file(path, section, file_system)
    opened = {file.name for file in checkpoint.files}
    others = [name for name, file in candidates.items() if file.name not in opened]
    if others:
        checkpoint = checkpoint.noting(f"Opened {quoted(path.name)}, not {examples(others)}.")
    return with_config(replace(checkpoint, path=folder), folder, file_system)


def is_model_file(path: Path) -> bool:
    """Tell whether a file has the name that a model folder gives its weights."""
    return _STANDARD_NAME.fullmatch(path.name) is not None


def with_config(checkpoint: Checkpoint, folder: Path, file_system: FileSystem = DISK) -> Checkpoint:
    """Attach a folder's side files, and its config if it has one."""
    side_files = tuple(
        file
        for file in _files_in(folder, file_system)
        if file.name in SIDE_WEIGHTS or not is_weights_name(file.name)
    )
    checkpoint = replace(checkpoint, side_files=side_files, file_system=file_system)
    path = folder / "config.json"
    if not file_system.is_file(path):
        return checkpoint
    return replace(
        checkpoint, config=read_object(path, file_system), files=(*checkpoint.files, path)
    )


def _open_pipeline(folder: Path, section: str | None, file_system: FileSystem) -> Checkpoint:
    """Join a diffusers pipeline's models, each under the name of its folder."""
    components = read_object(folder / PIPELINE_INDEX, file_system)
    models = [
        path
        for path in file_system.entries(folder)
        if path.name in components
        and file_system.is_folder(path)
        and any(is_weights_name(file.name) for file in _files_in(path, file_system))
    ]
    parts = [_open_model(path, section, file_system) for path in models]
    if not parts:
        return _open_model(folder, section, file_system)
    names = [part.path.name for part in parts]
    absent = [name for name, kind in components.items() if has_weights(kind) and name not in names]
    if absent:
        raise DamagedError(
            f"the weights of {examples(absent)} are missing.",
            "Download them, or open the folder of one component.",
        )
    return Checkpoint(
        folder,
        "diffusers pipeline",
        {f"{part.path.name}.{name}": part.tensors[name] for part in parts for name in part},
        files=(folder / PIPELINE_INDEX, *(file for part in parts for file in part.files)),
        config=components,
        notes=(
            f"Each name starts with its component: {examples(names, limit=10)}.",
            *(f"{escaped(part.path.name)}: {note}" for part in parts for note in part.notes),
        ),
    )


def has_weights(component: object) -> bool:
    """Tell whether a pipeline's [library, class] has weights."""
    match component:
        case [str(), str(kind)]:
            return not _WEIGHTLESS_CLASS.search(kind)
    return False


def _files_in(folder: Path, file_system: FileSystem) -> list[Path]:
    paths = file_system.entries(folder)
    return [
        path for path in paths if not (path.name.startswith(".") or file_system.is_folder(path))
    ]


def _as_one_file(name: str) -> str:
    """Name an index or a shard as its checkpoint would be named if it were not split."""
    return NUMBERED.sub("", INDEX.sub(r"\2\1", name))


def _candidates(files: list[Path]) -> dict[str, Path]:
    """Map each checkpoint in a folder to the file that opens it: its index, if it has one."""
    candidates: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: not INDEX.search(file.name)):
        if is_weights_name(file.name) and not _TRAINING_FILE.match(file.name):
            candidates.setdefault(_as_one_file(file.name), file)
    return candidates


def _rank(name: str, file: Path) -> tuple[bool, ...]:
    """Order checkpoints as transformers and diffusers do. The lowest is opened."""
    standard = _STANDARD_NAME.fullmatch(name)
    is_gguf = name.lower().endswith(".gguf")
    return (
        standard is None and not INDEX.search(file.name),
        is_gguf,
        is_gguf and "mmproj" in name.lower(),  # llama.cpp's name for a text model's vision tower
        standard is None,
        standard is not None and standard["variant"] is not None,
        name.lower().startswith("adapter_"),
        standard is not None and not name.lower().endswith(".safetensors"),
    )
