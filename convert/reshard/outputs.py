"""The three kinds of folder that resharding writes. Each appears whole or not at all."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.progress import Progress, no_progress
from ...core.staging import new_file
from ...formats.lora import peft
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.training_folders import MANIFEST, RANK_FILE, RELEASE, TRACKER, UNTRAINED
from ...loaders.megatron.experts import Tensors
from ...loaders.megatron.origin import Origin
from ...loaders.reading.json_files import read_object
from ..writers.dcp import write_dcp
from ..writers.destination import copy_side_files, stage_of, staged_folder
from ..writers.folder import split_into_shards, steps_of, write_index, write_json
from ..writers.safetensors import write_safetensors
from ..writers.torch_file import VERSION, Archiver
from .cutting import Chunk
from .sources import ONE_FILE, origin_of

_SHARD_NAME = re.compile(r"model[\w.-]*\.safetensors", re.ASCII)


@dataclass(frozen=True)
class Output:
    path: Path
    source: Checkpoint
    overwrite: bool
    progress: Progress
    layout_files: tuple[Path, ...]
    """These are inputs too."""

    def hugging_face(self) -> None:
        """Write a PEFT folder, or a model in the shards that it first had if those are known."""
        source = self.source
        shards = self._first_shards() or split_into_shards(source)
        with self._folder(source.nbytes) as folder:
            for name, step in steps_of(shards, self.progress):
                write_safetensors(shards[name], folder / name, step)
            if list(shards) not in ([ONE_FILE], [peft.WEIGHTS_FILES[0]]):
                write_index(source, shards, folder)

    def rank_files(
        self, files: Sequence[tuple[str, list[Chunk]]], untrained: Tensors, origin: Origin
    ) -> None:
        total = sum(_nbytes(chunk) for _, chunks in files for chunk in chunks)
        with self._training_folder(total, untrained, origin) as (release, archiver):
            for name, chunks in files:
                models = {f"model{n if len(chunks) > 1 else ''}": c for n, c in enumerate(chunks)}
                with new_file(release / name / RANK_FILE) as file:
                    archiver.save(models | VERSION, file)

    def dcp(self, tensors: Tensors, untrained: Tensors, origin: Origin) -> None:
        with self._training_folder(_nbytes(tensors), untrained, origin) as (release, archiver):
            write_dcp(tensors, release, archiver)

    @contextmanager
    def _training_folder(
        self, total_bytes: int, untrained: Tensors, origin: Origin
    ) -> Iterator[tuple[Path, Archiver]]:
        with self._folder(total_bytes + _nbytes(untrained)) as folder:
            yield folder / RELEASE, Archiver(total_bytes, self.progress)
            if untrained:
                rest = replace(self.source, tensors=untrained, config={})
                write_safetensors(rest, folder / UNTRAINED, no_progress)
            write_json(folder / MANIFEST, origin.to_json())
            (folder / TRACKER).write_bytes(RELEASE.encode())

    @contextmanager
    def _folder(self, needed_bytes: int) -> Iterator[Path]:
        source = replace(self.source, files=(*self.source.files, *self.layout_files))
        stage = stage_of(self.path)
        with staged_folder(stage, source, needed_bytes, overwrite=self.overwrite) as folder:
            yield folder
            # transformers takes a LoRA's folder with a config.json for a whole model's.
            is_adapter = peft.is_adapter(source)
            skipped = (MANIFEST, TRACKER, *(["config.json"] if is_adapter else []))
            side_files = tuple(file for file in source.side_files if file.name not in skipped)
            copy_side_files(replace(source, side_files=side_files), folder)
            config = folder / "config.json"
            is_copied = config.is_file() and read_object(config) == source.config
            if source.config and not is_adapter and not is_copied:
                write_json(config, source.config)

    def _first_shards(self) -> dict[str, Checkpoint]:
        source = replace(self.source, config={})
        if peft.is_adapter(source):
            return {peft.WEIGHTS_FILES[0]: source}
        files = origin_of(source).shards
        names: dict[str, dict[str, str]] = defaultdict(dict)
        for name in source:
            names[files.get(name, "")][name] = name
        if not all(map(_SHARD_NAME.fullmatch, names)) or len(names) < len(set(files.values())):
            return {}
        return {file: source.renamed(names[file]) for file in sorted(names)}


def _nbytes(tensors: Tensors) -> int:
    return sum(tensor.info.nbytes for tensor in tensors.values())
