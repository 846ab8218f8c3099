"""Write a checkpoint as a model folder: shards, an index, the config and the side files.

The folder is built on a stage that records the job's fingerprint. So the same job carries on from
the shards that were finished before it was killed, and no other job can take them for its own.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ... import __version__
from ...core.errors import OutputError
from ...core.files import writing
from ...core.progress import Progress, no_progress, portion
from ...core.staging import Stage, new_file, rename
from ...core.text import counted
from ...loaders.checkpoint import Checkpoint
from ...loaders.reading.json_files import read_object
from ...loaders.reading.source import SourceFile
from .destination import copy_side_files, left_out_notes, stage_of, staged_folder
from .ranks import ALONE, Ranks
from .safetensors import SaveReport, write_safetensors

DEFAULT_SHARD_BYTES = 4 << 30  # with its header, under the 5 GB that the model hub advises

Shards = Mapping[str, Checkpoint]


def save_folder(
    checkpoint: Checkpoint,
    path: str | os.PathLike[str],
    *,
    shard_bytes: int = DEFAULT_SHARD_BYTES,
    overwrite: bool = False,
    findings: dict[str, float] | None = None,
    ranks: Ranks = ALONE,
    progress: Progress = no_progress,
) -> SaveReport:
    """Write a folder that transformers or diffusers loads. It appears whole or not at all.

    `findings` is what reading the checkpoint adds to, such as a Quantizer's errors. The first rank
    ends up with those of every shard, whichever rank or earlier run wrote it.
    """
    stage, shards = stage_of(Path(path)), split_into_shards(checkpoint, shard_bytes)
    findings = {} if findings is None else findings
    notes = [*checkpoint.notes, *left_out_notes(checkpoint)]

    def begin() -> None:
        job = _fingerprint(checkpoint, shards)
        held.enter_context(
            staged_folder(stage, checkpoint, checkpoint.nbytes, overwrite=overwrite, job=job)
        )

    def finish() -> None:
        for name in shards:
            findings.update(read_object(stage.folder / f"{name}.json"))
        with writing(stage.path):
            copy_side_files(checkpoint, stage.new)
            write_index(checkpoint, shards, stage.new)
            if checkpoint.config:
                write_json(stage.new / "config.json", dict(checkpoint.config))
        held.close()  # gives the folder its name

    with ExitStack() as held:
        ranks.together(begin, first_only=True)
        todo = [name for name in shards if not (stage.new / name).exists()]
        ranks.together(lambda: None)  # everyone has seen the same list before it shrinks
        own = {name: shards[name] for name in todo[ranks.index :: ranks.count]}
        ranks.together(lambda: _write_shards(own, stage, findings, progress))
        ranks.together(finish, first_only=True)
    if finished := len(shards) - len(todo):
        notes.append(f"Carried on from {counted(finished, 'finished shard')}.")
    nbytes = sum((stage.target / name).stat().st_size for name in shards)
    return SaveReport(stage.path, len(checkpoint), nbytes, tuple(notes))


def _write_shards(
    shards: Shards, stage: Stage, findings: dict[str, float], progress: Progress
) -> None:
    """A shard moves into the folder once it and what it found are on the disk."""
    if not stage.new.is_dir():
        problem = "not every rank sees the same source and destination."
        raise OutputError(stage.path, problem, "Use a shared disk.")
    for name, step in steps_of(shards, progress):
        before = set(findings)
        with writing(stage.path):
            write_safetensors(shards[name], stage.folder / name, step)
            found = {key: value for key, value in findings.items() if key not in before}
            write_json(stage.folder / f"{name}.json", found)
            rename(stage.folder / name, stage.new / name)


def _fingerprint(checkpoint: Checkpoint, shards: Shards) -> str:
    files = [SourceFile.at(file.resolve()) for file in checkpoint.files]
    plan = [[(name, shard.info(name)) for name in shard] for shard in shards.values()]
    facts = __version__, files, checkpoint.recipe, checkpoint.metadata, plan
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def steps_of(shards: Shards, progress: Progress) -> Iterator[tuple[str, Progress]]:
    """Yield each shard's name, and its share of `progress` by size."""
    total, done = sum(shard.nbytes for shard in shards.values()) or 1, 0
    for name, shard in shards.items():
        yield name, portion(progress, done / total, (done := done + shard.nbytes) / total)


def split_into_shards(checkpoint: Checkpoint, shard_bytes: int = DEFAULT_SHARD_BYTES) -> Shards:
    """Cut the checkpoint between layers, so that a weight and its scales stay together."""
    groups: list[list[str]] = [[]]
    filled = 0
    for _, layer in groupby(checkpoint, key=lambda name: name.rpartition(".")[0] or name):
        names = list(layer)
        size = sum(checkpoint.info(name).nbytes for name in names)
        if groups[-1] and filled + size > shard_bytes:
            groups.append([])
            filled = 0
        groups[-1] += names
        filled += size
    return {
        f"{_stem(checkpoint)}-{number:05}-of-{len(groups):05}.safetensors": replace(
            checkpoint.renamed({name: name for name in names}), config={}
        )
        for number, names in enumerate(groups, 1)
    }


def write_index(checkpoint: Checkpoint, shards: Shards, folder: Path) -> None:
    weight_map = {tensor: name for name, shard in shards.items() for tensor in shard}
    index = {"metadata": {"total_size": checkpoint.nbytes}, "weight_map": weight_map}
    write_json(folder / f"{_stem(checkpoint)}.safetensors.index.json", index)


def _stem(checkpoint: Checkpoint) -> str:
    return "diffusion_pytorch_model" if "_class_name" in checkpoint.config else "model"


def write_json(path: Path, value: object) -> None:
    with new_file(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")
