"""What `plan_training` is asked for, and the job that this comes to."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY, dataclass, fields

from ...core.errors import Option, PlanError
from ...core.progress import Progress, no_progress
from ...loaders.checkpoint import Checkpoint
from .accelerators import Accelerator
from .job import Choices, Job, check_count
from .shape.sizes import ModelShape
from .workload.profile import Profile

DEFAULT_SEQ_LENGTH = 4096
SEQUENCES_PER_DEVICE = 8  # the global batch, unless it is given
MAX_TOP = 1000


@dataclass(frozen=True)
class Request:
    model: str | os.PathLike[str] | Checkpoint | None = None
    _: KW_ONLY
    profile: str | os.PathLike[str] | None = None
    devices: int = 8
    devices_per_node: int = 8
    accelerator: str | Accelerator | None = None
    memory_limit: int | str | None = None
    layers: int | None = None
    seq_length: int | None = None
    global_batch_size: int | None = None
    precision: str | None = None
    master_multiplier: float | None = None
    optimizer_multiplier: float | None = None
    lora_rank: int = 0
    flash_attention: bool = True
    tinker_compatible: bool = False
    choices: Choices | None = None
    top: int = 10
    detail: bool = False
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        check_count("number of layouts to list", self.top, MAX_TOP)
        if self.model is None and self.profile is None:
            raise PlanError(
                "There is nothing to plan.", "Give a model, its config.json or a profile."
            )
        if self.profile is None and self.tinker_compatible:
            raise PlanError("Tinker works from measured blocks.", "Give a profile too.")
        if self.profile is not None and (self.lora_rank or not self.flash_attention):
            raise PlanError(
                "A profile holds for the training that was measured, so LoRA and attention cannot "
                "be chosen.",
                "Plan from the model alone.",
            )

    def job(self, shape: ModelShape | None, profile: Profile | None) -> Job:
        """Fill in what was left open, from the model or the profile."""
        given = {field.name: getattr(self, field.name) for field in fields(Job)}
        given["layers"] = _layers(shape, profile) if self.layers is None else self.layers
        given["seq_length"] = _seq_length(self.seq_length, shape, profile)
        given["precision"] = self.precision or (profile.precision if profile else "bf16")
        if self.global_batch_size is None:
            given["global_batch_size"] = SEQUENCES_PER_DEVICE * self.devices
        return Job(**given)


def _layers(shape: ModelShape | None, profile: Profile | None) -> int:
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
