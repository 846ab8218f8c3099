"""The folders that distributed training saves.

    ROOT/latest_checkpointed_iteration.txt      "release", or a number that names iter_0000123
    ROOT/release/mp_rank_TT[_PPP][_EEE]/model_optim_rng.pt      Megatron's rank files, or
    ROOT/release/.metadata and *.distcp                         torch.distributed.checkpoint (DCP)

Either the root or one iteration may be opened. A DCP folder need not have a root.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import CheckpointError
from ...core.text import examples, quoted
from ..reading.source import reading

TRACKER = "latest_checkpointed_iteration.txt"
RELEASE = "release"
RANK_FILE = "model_optim_rng.pt"
DCP_METADATA, DCP_SUFFIX = ".metadata", ".distcp"
MEGATRON_FILES = ("common.pt", "metadata.json")  # beside its own DCP files
MANIFEST = "weightsmith_layout.json"
UNTRAINED = "untrained.safetensors"

ITERATION = re.compile(rf"{RELEASE}|iter_\d+")
RANK = re.compile(r"mp_rank_(\d{2,5})(?:_(\d{3,5}))?(?:_(\d{3,5}))?")


@dataclass(frozen=True)
class TrainingFolder:
    root: Path
    """Where the config and the side files are."""
    iteration: Path

    @property
    def is_dcp(self) -> bool:
        return any(map(is_dcp_file, self.iteration.iterdir()))


def is_dcp_file(path: Path) -> bool:
    return (path.name == DCP_METADATA and path.is_file()) or path.suffix == DCP_SUFFIX


def is_iteration(folder: Path) -> bool:
    """Tell whether a folder holds rank files or DCP's files."""
    return folder.is_dir() and any(
        is_dcp_file(entry) or (RANK.fullmatch(entry.name) and entry.is_dir())
        for entry in folder.iterdir()
    )


def find_training_folder(path: Path) -> TrainingFolder | None:
    """Return the iteration that a path means, or None if it is not a training folder."""
    with reading(path):
        if path.is_file() and (path.name in (TRACKER, MANIFEST) or is_dcp_file(path)):
            path = path.parent
        if not path.is_dir():
            return None
        if is_iteration(path):
            is_inside = ITERATION.fullmatch(path.absolute().name)
            has_root = is_inside and not (path / "config.json").is_file()
            return TrainingFolder(path.absolute().parent if has_root else path, path)
        named = [entry for entry in sorted(path.iterdir()) if ITERATION.fullmatch(entry.name)]
        iterations = list(filter(is_iteration, named))
        if (path / TRACKER).is_file():
            return TrainingFolder(path, _tracked(path / TRACKER, iterations))
    if len(iterations) > 1:
        names = examples([folder.name for folder in iterations])
        raise CheckpointError(path, f"no {TRACKER} chooses among {names}.", "Open one of them.")
    return TrainingFolder(path, iterations[0]) if iterations else None


def _tracked(tracker: Path, iterations: list[Path]) -> Path:
    with reading(tracker), tracker.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(256).strip()
    folder = tracker.with_name(f"iter_{int(text):07}" if text.isdecimal() else RELEASE)
    if folder not in iterations or not (text.isdecimal() or text == RELEASE):
        names = examples([folder.name for folder in iterations])
        advice = f"Open one of {names}." if names else "Copy the whole folder again."
        raise CheckpointError(tracker, f"it names {quoted(text)}, which is not here.", advice)
    return folder
