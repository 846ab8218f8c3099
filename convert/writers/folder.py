"""Write a checkpoint as a model folder: shards, an index, the config and the side files.

The folder is built on a stage that records the job's fingerprint. So the same job carries on from
the shards that were finished before it was killed, and no other job can take them for its own.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ... import __version__
from ...core.errors import OutputError
from ...core.files import check_free_space, writing
from ...core.progress import Progress, no_progress, portion
from ...core.staging import Stage, new_file, rename
from ...core.text import counted
from ...loaders.checkpoint import Checkpoint
from ...loaders.reading.json_files import read_object
from ...loaders.reading.source import SourceFile
from .destination import (
    check_destination,
    copy_side_files,
    left_out_notes,
)
from .ranks import ALONE, Ranks
from .safetensors import SaveReport, write_safetensors

DEFAULT_SHARD_BYTES = 4 << 30  # with its header, under the 5 GB that the model hub advises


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
    job = _Job(checkpoint, Path(path), shard_bytes, overwrite, {} if findings is None else findings)
    ranks.together(job.check, first_only=True)
    notes = [*checkpoint.notes, *left_out_notes(checkpoint)]
    with ExitStack() as held:
        ranks.together(lambda: held.enter_context(job.staged()), first_only=True)
        todo = job.unfinished()
        ranks.together(lambda: None)  # everyone has seen the same list before it shrinks
        ranks.together(lambda: job.write(todo[ranks.index :: ranks.count], progress))
        ranks.together(job.finish, first_only=True)
    if finished := len(job.shards) - len(todo):
        notes.append(f"Carried on from {counted(finished, 'finished shard')}.")
    nbytes = sum((job.stage.target / name).stat().st_size for name in job.shards)
    return SaveReport(job.path, len(checkpoint), nbytes, tuple(notes))


class _Job:
    def __init__(
        self,
        checkpoint: Checkpoint,
        path: Path,
        shard_bytes: int,
        overwrite: bool,
        findings: dict[str, float],
    ) -> None:
        self.checkpoint, self.path = checkpoint, path
        self.overwrite, self.findings = overwrite, findings
        self.shards = split_into_shards(checkpoint, shard_bytes)
        self.stage = Stage(path, Path(os.path.realpath(path)))

    def check(self) -> None:
        check_destination(self.stage, self.checkpoint, overwrite=self.overwrite)

    def unfinished(self) -> list[str]:
        return [name for name in self.shards if not (self.stage.new / name).exists()]

    @contextmanager
    def staged(self) -> Iterator[None]:
        """Leave nothing after bad input or a cancelled node, but keep shards that can be used."""
        with self.stage.held(self._fingerprint()) as stage:
            try:
                stage.new.mkdir(exist_ok=True)
                for name in self.shards:
                    (stage.folder / name).unlink(missing_ok=True)  # half written
                needed = sum(self.shards[name].nbytes for name in self.unfinished())
                check_free_space(self.path, needed, on=stage.folder)
                yield
            except (KeyboardInterrupt, OutputError, RuntimeError) as error:  # the last: a lost rank
                stage.is_kept = len(self.unfinished()) < len(self.shards)
                if stage.is_kept and isinstance(error, OutputError):
                    error.advice += (
                        f" The same command carries on from the shards in {stage.folder}."
                    )
                raise

    def write(self, names: list[str], progress: Progress) -> None:
        """A shard moves into the folder once it and what it found are on the disk."""
        if not self.stage.new.is_dir():
            problem = "not every rank sees the same source and destination."
            raise OutputError(self.path, problem, "Use a shared disk.")
        total, done = sum(self.shards[name].nbytes for name in names) or 1, 0
        for name in names:
            before, shard = set(self.findings), self.shards[name]
            step = portion(progress, done / total, (done + shard.nbytes) / total)
            with writing(self.path):
                write_safetensors(shard, self.stage.folder / name, step)
                found = {key: value for key, value in self.findings.items() if key not in before}
                write_json(self._findings_of(name), found)
                rename(self.stage.folder / name, self.stage.new / name)
            done += shard.nbytes

    def finish(self) -> None:
        for name in self.shards:
            self.findings.update(read_object(self._findings_of(name)))
        with writing(self.path):
            copy_side_files(self.checkpoint, self.stage.new)
            write_index(self.checkpoint, self.shards, self.stage.new)
            if self.checkpoint.config:
                write_json(self.stage.new / "config.json", dict(self.checkpoint.config))
            self.check()  # hours may have passed
            self.stage.publish(overwrite=self.overwrite)

    def _findings_of(self, shard: str) -> Path:
        return self.stage.folder / f"{shard}.json"

    def _fingerprint(self) -> str:
        files = [SourceFile.at(file.resolve()) for file in self.checkpoint.files]
        plan = [[(name, shard.info(name)) for name in shard] for shard in self.shards.values()]
        facts = __version__, files, self.checkpoint.recipe, self.checkpoint.metadata, plan
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def split_into_shards(checkpoint: Checkpoint, shard_bytes: int) -> dict[str, Checkpoint]:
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


def write_index(checkpoint: Checkpoint, shards: Mapping[str, Checkpoint], folder: Path) -> None:
    weight_map = {tensor: name for name, shard in shards.items() for tensor in shard}
    index = {"metadata": {"total_size": checkpoint.nbytes}, "weight_map": weight_map}
    write_json(folder / f"{_stem(checkpoint)}.safetensors.index.json", index)


def _stem(checkpoint: Checkpoint) -> str:
    return "diffusion_pytorch_model" if "_class_name" in checkpoint.config else "model"


def write_json(path: Path, value: object) -> None:
    with new_file(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")
