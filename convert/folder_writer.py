"""Write a checkpoint as a model folder: shards, an index, the config and the side files.

The folder is built under a hidden name beside its own and renamed when it is whole. A run that is
killed leaves that behind, and the same job carries on from the shards that were finished.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from .. import __version__
from ..core.errors import OutputError
from ..core.files import REPLACE_ADVICE, atomic_write, check_free_space, parents_of, writing
from ..core.progress import Progress, no_progress, portion
from ..core.text import counted
from ..loaders.checkpoint import Checkpoint
from ..loaders.folders import is_weights_name
from ..loaders.json_files import read_object
from .ranks import ALONE, Ranks
from .safetensors_writer import SaveReport, write_safetensors

DEFAULT_SHARD_BYTES = 4 << 30  # with its header, under the 5 GB that the model hub advises
STATE = ".state"  # in the hidden folder: the job's fingerprint, and a receipt per finished shard
OTHER_WEIGHTS = (".h5", ".msgpack", ".onnx", ".onnx_data", ".ot", ".tflite")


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
    path = Path(path)
    job = _Job(
        checkpoint, path, _split(checkpoint, shard_bytes), {} if findings is None else findings
    )
    ranks.together(lambda: job.check(overwrite), first_only=True)
    with job.cleaning_up():
        ranks.together(job.prepare, first_only=True)
        todo = [name for name in job.shards if not job.receipt(name).exists()]
        ranks.together(lambda: None)  # everyone has seen the same list before it shrinks
        ranks.together(lambda: job.write(todo[ranks.index :: ranks.count], progress))
        ranks.together(job.finish, first_only=True)
    finished = len(job.shards) - len(todo)
    resumed = [f"Carried on from {counted(finished, 'finished shard')}."] if finished else []
    nbytes = sum((path / name).stat().st_size for name in job.shards)
    return SaveReport(path, len(checkpoint), nbytes, (*checkpoint.notes, *resumed))


def _split(checkpoint: Checkpoint, shard_bytes: int) -> dict[str, Checkpoint]:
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


def _stem(checkpoint: Checkpoint) -> str:
    return "diffusion_pytorch_model" if "_class_name" in checkpoint.config else "model"


@dataclass(frozen=True)
class _Job:
    checkpoint: Checkpoint
    path: Path
    shards: dict[str, Checkpoint]
    findings: dict[str, float]

    @property
    def hidden(self) -> Path:
        return self.target.with_name(f".{self.target.name}.partial")

    @property
    def target(self) -> Path:
        return Path(os.path.realpath(self.path))

    def receipt(self, shard: str) -> Path:
        return self.hidden / STATE / f"{shard}.json"

    def check(self, overwrite: bool) -> None:
        if self.checkpoint.format == "diffusers pipeline":
            problem = "a whole pipeline is not one model. Convert each component's folder."
            raise OutputError(self.path, problem)
        with writing(self.path):
            if not self.target.exists():
                return
            inputs = (self.checkpoint.path, *self.checkpoint.files)
            places = (
                p for file in inputs for p in (file.resolve(), file.parent.resolve() / file.name)
            )
            if any(place.is_relative_to(self.target) for place in places):
                problem = "this is also an input, and inputs are never changed. Choose another."
                raise OutputError(self.path, problem)
            entries = list(self.target.iterdir())
        is_model = any(is_weights_name(entry.name) for entry in entries)
        if entries and (not is_model or any(entry.is_dir() for entry in entries)):
            problem = (
                "this folder holds more than a model, so it is never replaced. Choose another."
            )
            raise OutputError(self.path, problem)
        if entries and not overwrite:
            raise OutputError(self.path, f"the folder exists. {REPLACE_ADVICE}")

    @contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Leave nothing after a failure or a cancelled node. Ctrl-C and a lost rank can resume."""
        with parents_of(self.target):
            try:
                yield
            except (KeyboardInterrupt, RuntimeError):
                raise
            except BaseException:
                shutil.rmtree(self.hidden, ignore_errors=True)
                raise

    def prepare(self) -> None:
        """Keep the finished shards of this same job, and nothing else."""
        mark = self.hidden / STATE / self._fingerprint()
        with writing(self.path):
            if not mark.exists() and self.hidden.exists():
                shutil.rmtree(self.hidden)
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
            done = {
                n for n in self.shards if self.receipt(n).exists() and (self.hidden / n).exists()
            }
            for file in self.hidden.iterdir():
                if file.name not in {*done, STATE}:
                    file.unlink()
            for name in self.shards.keys() - done:
                self.receipt(name).unlink(missing_ok=True)
            needed = sum(shard.nbytes for name, shard in self.shards.items() if name not in done)
            check_free_space(self.path, needed, on=self.hidden)

    def write(self, names: list[str], progress: Progress) -> None:
        if not (self.hidden / STATE).is_dir():
            raise OutputError(self.path, "not every rank sees this folder. Write to a shared disk.")
        total, done = sum(self.shards[name].nbytes for name in names) or 1, 0
        for name in names:
            before, shard = set(self.findings), self.shards[name]
            step = portion(progress, done / total, (done + shard.nbytes) / total)
            write_safetensors(shard, self.hidden / name, step)
            _write_json(
                self.receipt(name), {k: v for k, v in self.findings.items() if k not in before}
            )
            done += shard.nbytes

    def finish(self) -> None:
        for name in self.shards:
            self.findings.update(read_object(self.receipt(name)))
        weight_map = {tensor: name for name, shard in self.shards.items() for tensor in shard}
        index = {"metadata": {"total_size": self.checkpoint.nbytes}, "weight_map": weight_map}
        with writing(self.path):
            for file in self.checkpoint.side_files:
                if file.suffix not in OTHER_WEIGHTS:
                    shutil.copyfile(file, self.hidden / file.name)
            _write_json(self.hidden / f"{_stem(self.checkpoint)}.safetensors.index.json", index)
            if self.checkpoint.config:
                _write_json(self.hidden / "config.json", dict(self.checkpoint.config))
            self._take_name()

    def _take_name(self) -> None:
        shutil.rmtree(self.hidden / STATE)
        old = self.hidden.with_suffix(".replaced")
        shutil.rmtree(old, ignore_errors=True)
        if self.target.exists():
            self.target.rename(old)
        try:
            self.hidden.rename(self.target)
        except OSError:
            if old.exists():
                old.rename(self.target)
            raise
        shutil.rmtree(old, ignore_errors=True)

    def _fingerprint(self) -> str:
        files = [
            (str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns)
            for f in self.checkpoint.files
        ]
        plan = [[(name, shard.info(name)) for name in shard] for shard in self.shards.values()]
        facts = __version__, files, self.checkpoint.recipe, self.checkpoint.metadata, plan
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def _write_json(path: Path, value: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")
