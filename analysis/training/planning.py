"""`plan_training`: what a parallel layout costs, and which ones are fastest within a memory."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from pathlib import Path

from ...core.errors import CheckpointError, Option, PlanError
from ...core.options import takes_fields_of
from ...core.sizes import MIB, parse_size
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.folders import INDEX, is_weights_name
from ...loaders.reading.json_files import read_object
from ...loaders.reading.source import reading
from ..inspect.inspection import open_whole
from ..model.facts import facts_of
from .accelerators import UNNAMED, Accelerator, describe_accelerator
from .job import Choices
from .report import PlanReport
from .request import Request
from .search.fastest import search
from .shape.from_config import shape_from_config
from .shape.from_weights import shape_from_weights
from .shape.sizes import ModelShape
from .workload.blocks import Workload
from .workload.estimated import Estimated
from .workload.measured import Measured
from .workload.profile import BLOCKS_FILE, read_profile


@takes_fields_of(Request)
def plan_training(request: Request) -> PlanReport:
    """Search the layouts that `choices` leaves open, from a model's shape or a Tinker profile.

    `model` is a checkpoint, a path to one, or a config.json. Beside a `profile` it only gives the
    number of layers. `memory_limit` is in bytes, or text such as "57000M"; by default it is the
    accelerator's memory. Raises PlanError, or a FileError for a file at fault.
    """
    model, profile, accelerator = request.model, request.profile, request.accelerator
    device = (
        accelerator if isinstance(accelerator, Accelerator) else describe_accelerator(accelerator)
    )
    measured = None if profile is None else read_profile(Path(profile))
    shape = None if model is None else read_shape(model)
    job = request.job(shape, measured)
    workload: Workload
    if measured:
        workload, notes, shape = Measured(measured, job, device), measured.notes, None
        if not request.tinker_compatible and accelerator is None:
            notes += (f"The optimizer's step is timed for the memory of an {device.name}.",)
        if request.seq_length is None and measured.seq_length is None:
            notes += (f"The profile is taken to be of {job.seq_length:,} tokens a sequence.",)
    else:
        assert shape is not None
        shape = _deepened(shape, job.layers)
        workload = Estimated(shape, job, device, flash_attention=request.flash_attention)
        notes = shape.notes
        if request.lora_rank:
            notes += ("The Megatron flags set the layout only. Add your trainer's for the LoRA.",)
    is_named = accelerator is not None and device.name != UNNAMED
    limit_mib = device.memory_gib * 1024 if is_named or not measured else None
    if request.memory_limit is not None:
        limit_mib = _limit_mib(request.memory_limit)
    choices = request.choices or Choices()
    found = search(workload, job, choices, limit_mib or math.inf, request.top, request.progress)
    source = profile or (model.path if isinstance(model, Checkpoint) else model)
    return PlanReport(
        source=str(source),
        shape=shape,
        accelerator=device,
        memory_limit_mib=limit_mib,
        **vars(found),
        notes=notes,
        detail=request.detail,
    )


def read_shape(model: str | os.PathLike[str] | Checkpoint) -> ModelShape:
    """Take the shape from the weights where there are any, and else from the config."""
    if isinstance(model, Checkpoint):
        path, shape = model.path, shape_from_weights(model)
    elif config := _lone_config(path := Path(model)):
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
