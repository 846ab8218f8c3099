"""`plan_training`: what a parallel layout costs, and which ones are fastest within a memory."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from pathlib import Path

from ...core.errors import CheckpointError, Option, PlanError
from ...core.progress import Progress, no_progress
from ...core.sizes import MIB, parse_size
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import INDEX, is_weights_name
from ...loaders.reading.json_files import read_object
from ...loaders.reading.source import reading
from ..inspect.inspection import open_whole
from ..model.facts import facts_of
from .accelerators import UNNAMED, Accelerator, describe_accelerator
from .job import Choices, Job, check_count
from .report import PlanReport
from .search.fastest import search
from .shape.from_config import shape_from_config
from .shape.from_weights import shape_from_weights
from .shape.sizes import ModelShape
from .workload.blocks import Workload
from .workload.estimated import Estimated
from .workload.measured import Measured
from .workload.profile import BLOCKS_FILE, Profile, read_profile

DEFAULT_SEQ_LENGTH = 4096
SEQUENCES_PER_DEVICE = 8  # the global batch, unless it is given
MAX_TOP = 1000


def plan_training(
    model: str | os.PathLike[str] | Checkpoint | None = None,
    *,
    profile: str | os.PathLike[str] | None = None,
    devices: int = 8,
    devices_per_node: int = 8,
    accelerator: str | Accelerator | None = None,
    memory_limit: int | str | None = None,
    layers: int | None = None,
    seq_length: int | None = None,
    global_batch_size: int | None = None,
    precision: str | None = None,
    master_multiplier: float | None = None,
    optimizer_multiplier: float | None = None,
    lora_rank: int = 0,
    flash_attention: bool = True,
    tinker_compatible: bool = False,
    choices: Choices | None = None,
    top: int = 10,
    detail: bool = False,
    progress: Progress = no_progress,
) -> PlanReport:
    """Search the layouts that `choices` leaves open, from a model's shape or a Tinker profile.

    `model` is a checkpoint, a path to one, or a config.json. Beside a `profile` it only gives the
    number of layers. `memory_limit` is in bytes, or text such as "57000M"; by default it is the
    accelerator's memory. Raises PlanError, or a FileError for a file at fault.
    """
    check_count("number of layouts to list", top, MAX_TOP)
    if model is None and profile is None:
        raise PlanError("There is nothing to plan.", "Give a model, its config.json or a profile.")
    if profile is None and tinker_compatible:
        raise PlanError("Tinker works from measured blocks.", "Give a profile too.")
    if profile is not None and (lora_rank or not flash_attention):
        raise PlanError(
            "A profile holds for the training that was measured, so LoRA and attention cannot be "
            "chosen.",
            "Plan from the model alone.",
        )
    device = (
        accelerator if isinstance(accelerator, Accelerator) else describe_accelerator(accelerator)
    )
    measured = None if profile is None else read_profile(Path(profile))
    shape = None if model is None else read_shape(model)
    job = Job(
        layers=_layers(layers, shape, measured),
        seq_length=_seq_length(seq_length, shape, measured),
        global_batch_size=(
            SEQUENCES_PER_DEVICE * devices if global_batch_size is None else global_batch_size
        ),
        devices=devices,
        devices_per_node=devices_per_node,
        precision=precision or (measured.precision if measured else "bf16"),
        master_multiplier=master_multiplier,
        optimizer_multiplier=optimizer_multiplier,
        lora_rank=lora_rank,
        tinker_compatible=tinker_compatible,
    )
    workload: Workload
    if measured:
        workload, notes, shape = Measured(measured, job, device), measured.notes, None
        if not tinker_compatible and accelerator is None:
            notes += (f"The optimizer's step is timed for the memory of an {device.name}.",)
        if seq_length is None and measured.seq_length is None:
            notes += (f"The profile is taken to be of {job.seq_length:,} tokens a sequence.",)
    else:
        assert shape is not None
        shape = _deepened(shape, job.layers)
        workload = Estimated(shape, job, device, flash_attention=flash_attention)
        notes = shape.notes
        if lora_rank:
            notes += ("The Megatron flags set the layout only. Add your trainer's for the LoRA.",)
    is_named = accelerator is not None and device.name != UNNAMED
    limit_mib = device.memory_gib * 1024 if is_named or not measured else None
    if memory_limit is not None:
        limit_mib = _limit_mib(memory_limit)
    found = search(workload, job, choices or Choices(), limit_mib or math.inf, top, progress)
    source = profile or (model.path if isinstance(model, Checkpoint) else model)
    return PlanReport(
        source=str(source),
        shape=shape,
        accelerator=device,
        memory_limit_mib=limit_mib,
        strategies_considered=found.considered,
        best=found.best,
        rejected=found.rejected,
        plan=found.shown,
        notes=notes,
        detail=detail,
    )


def read_shape(model: str | os.PathLike[str] | Checkpoint) -> ModelShape:
    """Take the shape from the weights where there are any, and else from the config."""
    path = model.path if isinstance(model, Checkpoint) else Path(model)
    if isinstance(model, Checkpoint):
        shape = shape_from_weights(model)
    elif config := _lone_config(path):
        weightless = Checkpoint(config, "config", {}, (config,), config=read_object(config))
        shape = shape_from_config(facts_of(weightless), config)
    else:
        shape = shape_from_weights(open_whole(path, None))
    for layer in shape.layers:
        if layer.experts and not 0 < layer.experts_per_token <= layer.experts:
            raise CheckpointError(
                path,
                "no config says how many experts a token uses.",
                f"Set num_experts_per_tok in it, from 1 to {layer.experts:,}.",
            )
    return shape


def _lone_config(path: Path) -> Path | None:
    with reading(path):
        if not path.is_dir():
            return path if path.suffix.lower() == ".json" and not INDEX.search(path.name) else None
        if (path / BLOCKS_FILE).is_file():
            raise CheckpointError(
                path,
                "this is a profile, not a model.",
                "Give the model.",
                Option("profile", "Or give this as {}."),
            )
        has_weights = any(is_weights_name(file.name) for file in path.iterdir())
        return None if has_weights or not (path / "config.json").is_file() else path / "config.json"


def _layers(given: int | None, shape: ModelShape | None, profile: Profile | None) -> int:
    if given is not None:
        return given
    if shape:
        return len(shape.layers)
    if profile is None or profile.layers is None:
        raise PlanError(
            "The profile does not say how many layers the model has.",
            option=Option("layers", "Give {}."),
        )
    return profile.layers


def _seq_length(given: int | None, shape: ModelShape | None, profile: Profile | None) -> int:
    if profile and profile.seq_length:
        if given not in (None, profile.seq_length):
            raise PlanError(
                f"{profile.path} was measured at {profile.seq_length:,} tokens, not {given:,}.",
                "Plan for that length, or profile again.",
            )
        return profile.seq_length
    if given is not None:
        return given
    longest = shape.facts.count("max_context") if shape and not profile else None
    return min(DEFAULT_SEQ_LENGTH, longest or DEFAULT_SEQ_LENGTH)


def _deepened(shape: ModelShape, layers: int) -> ModelShape:
    """Cut a model short, or repeat its last layer."""
    return replace(shape, layers=(shape.layers + shape.layers[-1:] * layers)[:layers])


def _limit_mib(limit: int | str) -> float:
    """Tinker's limits are bare numbers of MiB, and no device has less than a million bytes."""
    size = parse_size(limit) if isinstance(limit, str) else limit
    if size <= 0:
        raise PlanError(f"The memory limit cannot be {size}.", "Give a size such as 80G or 57000M.")
    is_bare = isinstance(limit, str) and limit.strip()[-1].isdigit() and size < MIB
    return float(limit) if is_bare else size / MIB
