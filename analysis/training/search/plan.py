"""A layout's cost: its stages block by block, and the iteration that they add up to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ....core.layout import Stages
from ..job import Job, Strategy
from ..workload.blocks import Block
from .terms import Terms, total


@dataclass(frozen=True)
class Run:
    """Equal blocks in a row."""

    block: Block
    terms: Terms
    """Of one of them."""
    count: int = 1
    in_flight: float = 1
    chunk: int = 0
    """The virtual stage."""


@dataclass(frozen=True)
class Stage:
    """What one pipeline rank holds and does."""

    index: int
    layers: int
    in_flight: float
    runs: tuple[Run, ...]
    receive_us: float
    send_us: float
    recomputed_mib: float
    gathered_mib: float
    reserved_mib: float

    @cached_property
    def terms(self) -> Terms:
        return total((run.count, run.terms) for run in self.runs)

    @cached_property
    def time_us(self) -> float:
        """For one micro-batch, there and back."""
        return sum(r.count * r.terms.time_us for r in self.runs) + (self.receive_us + self.send_us)

    @property
    def update_us(self) -> float:
        return sum(run.count * run.terms.update_us for run in self.runs)

    @cached_property
    def peak_mib(self) -> float:
        held = sum(run.count * run.terms.memory_mib(run.in_flight) for run in self.runs)
        return held + self.recomputed_mib + self.gathered_mib + self.reserved_mib

    @property
    def in_flight_mib(self) -> float:
        """The inputs and activations of all micro-batches in flight."""
        return sum(
            r.count * r.in_flight * (r.terms.inputs_mib + r.terms.activations_mib)
            for r in self.runs
        )

    @property
    def extra_activations_mib(self) -> float:
        return sum(r.count * r.in_flight * r.terms.extra_activations_mib for r in self.runs)

    @property
    def memory_mib(self) -> dict[str, float]:
        terms = self.terms
        transient = self.recomputed_mib + self.gathered_mib + self.reserved_mib
        return {
            "weights": terms.weights_mib,
            "gradients": terms.gradients_mib + terms.gradient_copy_mib,
            "optimizer": terms.master_mib + terms.optimizer_state_mib,
            "activations": self.in_flight_mib + terms.mask_mib,
            "reserve": transient + self.extra_activations_mib,
        }

    @property
    def times_us(self) -> dict[str, float]:
        return {
            "forward": self.terms.forward_us,
            "backward": self.terms.backward_us,
            "communication": self.terms.exchange_us + self.receive_us + self.send_us,
        }


@dataclass(frozen=True)
class Plan:
    """A whole layout with its cost."""

    job: Job
    strategy: Strategy
    split: Stages
    micro_batches: int
    stages: tuple[Stage, ...]

    @cached_property
    def _pass_us(self) -> float:
        return sum(stage.time_us for stage in self.stages)

    def bubble_us(self, stage: Stage) -> float:
        """Return how long a stage waits for the pipeline to fill and drain."""
        return (self._pass_us - stage.time_us) / self.strategy.vpp

    def stage_iteration_us(self, stage: Stage) -> float:
        """Return the iteration's time if this stage sets the pace."""
        return self.bubble_us(stage) + self.micro_batches * stage.time_us + stage.update_us

    @cached_property
    def slowest(self) -> Stage:
        repeats = self.micro_batches - 1 / self.strategy.vpp  # with none, all stages may tie
        return max(self.stages, key=lambda s: (repeats * s.time_us + s.update_us, s.time_us))

    @cached_property
    def fullest(self) -> Stage:
        return max(self.stages, key=lambda stage: stage.peak_mib)

    @property
    def iteration_us(self) -> float:
        return self.stage_iteration_us(self.slowest)

    @property
    def peak_mib(self) -> float:
        return self.fullest.peak_mib

    @property
    def tokens_per_s(self) -> float:
        return 1e6 * self.job.seq_length * self.job.global_batch_size / self.iteration_us

    @property
    def bubble_ratio(self) -> float:
        """Idle time over working time."""
        return self.bubble_us(self.slowest) / (self.micro_batches * self.slowest.time_us)

    @property
    def times_us(self) -> dict[str, float]:
        """The iteration, as the slowest stage spends it."""
        stage = self.slowest
        times = {name: self.micro_batches * time for name, time in stage.times_us.items()}
        times["communication"] += stage.terms.gradient_sync_us
        return times | {"optimizer": stage.terms.optimizer_step_us, "bubble": self.bubble_us(stage)}
