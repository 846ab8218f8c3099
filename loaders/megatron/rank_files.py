"""Rank files: their tensors by virtual stage, and the layout that they show."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from ...core.errors import CheckpointError, LayoutError, Option
from ...core.layout import Layout, Stages
from ...core.text import counted, examples, quoted
from ..config import TowerKey
from ..containers.files import container_of
from ..containers.pickles.containers import load_zip
from ..containers.pickles.survey import Survey
from ..containers.pickles.tensors import is_tensor
from ..containers.training_folders import RANK, RANK_FILE
from ..reading.source import RefusedError, SourceFile, reading
from ..tensors.lazy import LazyTensor
from .families import ATTENTION_OUT
from .model import Model
from .names import parse_megatron
from .placement import Placement, folder_name, ranks, tp_key, tp_of
from .rules import WEIGHT, Slot

EXTRA_STATE = re.compile(r"\._extra_state\d*($|/)")  # Transformer Engine's FP8 history
GIVE_LAYOUT = Option("source_layout", "Or give the layout that they were saved in with {}.")


@dataclass(frozen=True)
class RankFile:
    path: Path
    chunks: Sequence[Mapping[str, LazyTensor]]
    """One for each virtual stage."""
    left_out: tuple[str, ...] = ()
    """The file's other sections that hold tensors."""
    classes: tuple[str, ...] = ()
    step: int | None = None
    """The iteration that it says it was saved at."""


Chunk = dict[Slot, LazyTensor]
Ranks = Mapping[str, Sequence[Chunk]]
"""By the name of a rank's folder."""


def open_rank_files(iteration: Path) -> dict[str, RankFile]:
    """Read the header of every rank's file. The keys are the names of their folders."""
    with reading(iteration):
        folders = sorted(f for f in iteration.iterdir() if RANK.fullmatch(f.name) and f.is_dir())
    files = {folder.name: _open(folder / RANK_FILE) for folder in folders}
    steps = {file.step: name for name, file in files.items() if file.step is not None}
    if len(steps) > 1:
        found = examples([f"{name} at {step}" for step, name in steps.items()])
        raise CheckpointError(
            iteration,
            f"its files were saved at different iterations: {found}.",
            "Copy those of one.",
        )
    return files


def _open(path: Path) -> RankFile:
    source = SourceFile.at(path)
    with reading(path):
        if container_of(source) != "zip":
            raise RefusedError(
                "this is not what torch.save has written since 1.6.", "Save it again."
            )
        saved, reader = load_zip(source)
        survey = Survey()
        sections = survey.members(saved.value) or {}
        keys = [f"model{n}" for n in range(len(sections)) if f"model{n}" in sections] or ["model"]
        if keys[0] not in sections:
            raise RefusedError(
                "it has no 'model', as Megatron's rank files do.", "Check the folder."
            )
        chunks = [reader.describe_all(_tensors_in(survey, sections[key])) for key in keys]
        others = [k for k, v in sections.items() if k not in keys and survey.holds_tensors(v)]
    step = sections.get("iteration")
    return RankFile(path, chunks, tuple(others), saved.classes, step if type(step) is int else None)


def _tensors_in(survey: Survey, section: object) -> dict[str, Any]:
    members = (survey.members(section) or {}).items()
    tensors = {k: v for k, v in members if not EXTRA_STATE.search(k) and survey.holds_tensors(v)}
    if groups := [name for name, value in tensors.items() if not is_tensor(value)]:
        raise RefusedError(
            f"{quoted(groups[0])} is a group of tensors, as in Megatron's legacy models.",
            "Convert it to megatron-core's format first.",
        )
    return tensors


def by_slot(model: Model, path: Path, tensors: Mapping[str, LazyTensor]) -> Chunk:
    """Give every tensor of a chunk its slot, or raise CheckpointError."""
    chunk: Chunk = {}
    unknown = []
    for name, tensor in tensors.items():
        slot = parse_megatron(model, name)
        if slot is None or slot in chunk or len(tensor.info.shape) <= (slot.axis or 0):
            unknown.append(name)
        else:
            chunk[slot] = tensor
    if unknown:
        is_lora = any(".lora_" in name for name in unknown)
        advice = "A LoRA must be trained on unfused modules (canonical_model)." * is_lora
        raise CheckpointError(
            path,
            f"{counted(len(unknown), 'tensor')} would be lost, because Hugging Face's {model.kind} "
            f"has no place for: {examples(unknown)}.",
            advice or "Check the config.",
        )
    return chunk


def check_files(iteration: Path, layout: Layout, files: Ranks) -> None:
    """Refuse a folder that has other files, or other virtual stages, than a layout."""
    wanted = [folder_name(layout, rank) for rank in ranks(layout)]
    missing, extra = [n for n in wanted if n not in files], sorted(files.keys() - set(wanted))
    stages = {len(chunks) for chunks in files.values()} - {layout.vpp_size}
    found = [
        *([f"lacks {examples(missing)}"] if missing else []),
        *([f"also has {examples(extra)}"] if extra else []),
        *([f"has {counted(max(stages), 'virtual stage')} in a file"] if stages else []),
    ]
    if found:
        raise CheckpointError(
            iteration,
            f"for {layout}, this folder {' and '.join(found)}.",
            "Copy every rank's files here.",
            GIVE_LAYOUT,
        )


def shown_layout(iteration: Path, model: Model, files: Ranks, given: Layout | None) -> Layout:
    """Work out the layout of a whole model from its files' names, and their tensors' shapes."""
    numbers = [[int(number) for number in name.split("_")[2:]] for name in files]
    tp, pp, ep = (1 + max((n[i] for n in numbers if i < len(n)), default=0) for i in range(3))
    first, last = files[min(files)], files[max(files)]
    # mp_rank_00_001 is an expert rank if it has the same tensors as the first, and no other stage.
    has_experts = any(slot.expert is not None for chunk in first for slot in chunk)
    may_be_ep = has_experts or (given is not None and given.ep_size > 1)  # a vision tower alone
    if ep == 1 and may_be_ep and [c.keys() for c in first] == [c.keys() for c in last]:
        pp, ep = 1, pp
    grid = Layout(((0,) * pp,) * len(first), tp_size=tp, ep_size=ep)
    check_files(iteration, grid, files)
    firsts = [files[folder_name(grid, r)] for r in ranks(grid) if (r.tp, r.ep) == (0, 0)]
    stages = [chunks[virtual] for virtual in range(len(first)) for chunks in firsts]
    settings: dict[str, Any] = {"ep_size": ep}
    for tower, sizes in model.sizes.items():
        counts = [_layer_count(stage, tower) for stage in stages]
        has_copies = tower != "llm" and sum(counts) > sizes.layers
        settings[f"{tower}_pp_layers"] = _rows(counts, sizes.layers, pp, has_copies=has_copies)
        settings[tp_key(tower)] = _tp_size(model, tower, stages) or tp
    same = {key: 0 for key in map(tp_key, model.sizes) if settings[key] == settings["tp_size"]}
    layout = Layout(**{**settings, **same, "tp_size": settings["tp_size"]})
    check_files(iteration, layout, files)
    return layout


def check_same(
    iteration: Path, model: Model, given: Layout, shown: Layout, towers: Collection[TowerKey]
) -> None:
    """Refuse a layout that would put the files' tensors together in the wrong order."""

    def arrangement(layout: Layout) -> list[object]:
        placement = Placement(model, layout)
        stages = range(layout.stage_count)
        spans = [[placement.layers(tower, stage) for stage in stages] for tower in towers]
        return [layout.ep_size, spans, [tp_of(layout, tower) for tower in towers]]

    if arrangement(given) != arrangement(shown):
        raise LayoutError(
            "these files were not saved in the layout that was given, but in "
            f"{json.dumps(shown.to_json())}.",
            "Give that one, or none.",
            path=iteration,
        )


def _layer_count(stage: Chunk, tower: TowerKey) -> int:
    layers = (slot.layer for slot in stage if slot.tower.key == tower and slot.layer is not None)
    return 1 + max(layers, default=-1)


def _rows(counts: list[int], layers: int, pp: int, *, has_copies: bool) -> Stages:
    if not any(counts):  # a tower that was not saved
        counts = [layers, *counts[1:]]
    for end in range(1, len(counts)) if has_copies else ():
        if sum(counts[:end]) == layers and counts == list(islice(cycle(counts[:end]), len(counts))):
            return (tuple(counts[:end]),)  # the tower is there several times
    return tuple(tuple(counts[start : start + pp]) for start in range(0, len(counts), pp))


def _tp_size(model: Model, tower: TowerKey, stages: list[Chunk]) -> int:
    """Compare the width of all heads with that of a rank's. Return 0 for an absent tower."""
    for slot, tensor in (item for stage in stages for item in stage.items()):
        if (slot.tower.key, slot.rule.megatron, slot.leaf) == (tower, ATTENTION_OUT, WEIGHT):
            hidden, ours = tensor.info.shape[:2]
            head = model.settings(tower).count("head_dim")
            whole = head * model.sizes[tower].heads if head else hidden
            if not 0 < ours <= whole or whole % ours:
                raise model.error(
                    f"by the config, the heads of {slot.tower.title} are {whole} wide together, "
                    f"and a rank's are {ours}.",
                    "Use the config that belongs to these weights.",
                )
            return whole // ours
    return 0
