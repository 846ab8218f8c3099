"""Which strategies a job can run under, and why there is none."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from ....core.errors import Option, PlanError
from ....core.layout import MAX_RANKS, Stages
from ..job import Choices, Job, Strategy
from ..workload.blocks import Workload

MAX_VIRTUAL_STAGES = 16  # searched; each one more sends every activation once more

T = TypeVar("T")


def divisors(number: int, most: int | None = None) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted(n for n in {*small, *(number // n for n in small)} if n <= (most or number))


def fixed_or(fixed: T | None, searched: Sequence[T]) -> Sequence[T]:
    return searched if fixed is None else [fixed]


def narrowed(
    candidates: Sequence[T], holds: Callable[[T], bool], why: Callable[[T], PlanError]
) -> list[T]:
    """Keep the candidates for which a rule holds. If it ends them all, explain by the first."""
    kept = [candidate for candidate in candidates if holds(candidate)]
    if not kept:
        raise why(candidates[0])
    return kept


def list_strategies(workload: Workload, job: Job, choices: Choices) -> list[Strategy]:
    _check_choices(workload, job, choices)
    return [
        Strategy(grid.sharding, grid.pp, grid.dp, vpp, zero, recompute)
        for grid in _grids(workload, job, choices)
        for vpp in fixed_or(choices.vpp, _virtual_stages(grid, job))
        for zero in fixed_or(choices.zero, _zero_stages(grid, job))
        for recompute in fixed_or(choices.recompute, workload.recompute_modes)
    ]


def fixed_split(strategy: Strategy, job: Job, choices: Choices) -> Stages | None:
    """Return the split, unless it is for the search to find."""
    if choices.stage_layers:
        return choices.stage_layers
    if choices.even_stages or strategy.vpp > 1 or strategy.pp == 1:
        return ((job.layers // (strategy.pp * strategy.vpp),) * strategy.pp,) * strategy.vpp
    return None


def _check_choices(workload: Workload, job: Job, choices: Choices) -> None:
    if choices.stage_layers and (stated := sum(map(sum, choices.stage_layers))) != job.layers:
        raise PlanError(
            f"The stages hold {stated:,} layers and the model has {job.layers:,}.", "Correct them."
        )
    if workload.is_measured and choices.recompute == "selective":
        raise PlanError("A profile does not time attention on its own.", "Recompute none or full.")
    if job.tinker_compatible and ((choices.vpp or 1) > 1 or (choices.zero or 0) > 1):
        raise PlanError(
            "Tinker has no virtual stages and no ZeRO 2 or 3.",
            option=Option("tinker_compatible", "Leave out {}."),
        )


def _grids(workload: Workload, job: Job, choices: Choices) -> list[Strategy]:
    """List the ways to arrange the devices."""
    devices, batch, vpp = job.devices, job.global_batch_size, choices.vpp or 1
    grids = [
        Strategy(sharding, pp, devices // (sharding.tp * pp))
        for sharding in workload.shardings(choices)
        for pp in fixed_or(choices.pp, divisors(devices, job.layers))
    ]
    grids = narrowed(
        grids,
        lambda g: devices % _ranks(g) == 0,
        lambda g: PlanError(
            f"{devices:,} devices do not divide into TP {g.sharding.tp} x EP {g.sharding.ep} "
            f"x PP {g.pp}.",
            "Change one of them.",
        ),
    )
    grids = narrowed(
        grids,
        lambda g: choices.dp in (None, g.dp),
        lambda g: PlanError(
            f"No TP x PP makes {devices:,} devices with DP {choices.dp}: "
            f"TP {g.sharding.tp} x PP {g.pp} leaves DP {g.dp}.",
            "Change one of them.",
        ),
    )
    grids = narrowed(
        grids,
        lambda g: _ranks(g) * vpp <= MAX_RANKS,
        lambda _: PlanError(f"A layout has at most {MAX_RANKS:,} parts.", "Lower TP, EP or PP."),
    )
    grids = narrowed(
        grids,
        lambda g: g.pp <= job.layers or bool(choices.stage_layers),
        lambda g: PlanError(f"{job.layers} layers cannot fill {g.pp} stages.", "Use fewer stages."),
    )
    grids = narrowed(
        grids,
        lambda g: g.pp > 1 or vpp == 1,
        lambda _: PlanError("Virtual stages need PP 2 or more.", "Raise it."),
    )
    if not choices.stage_layers and (choices.even_stages or vpp > 1):
        grids = narrowed(
            grids,
            lambda g: job.layers % (g.pp * vpp) == 0,
            lambda g: PlanError(
                f"{job.layers} layers do not divide evenly into {g.pp * vpp} stages.",
                "List the layers of each stage.",
            ),
        )

    def step(grid: Strategy) -> int:
        return grid.dp * grid.sharding.mbs * (grid.pp if vpp > 1 else 1)

    return narrowed(
        sorted(grids, key=step) if all(batch % step(grid) for grid in grids) else grids,
        lambda g: batch % step(g) == 0,
        lambda g: PlanError(
            f"The global batch of {batch:,} does not divide into DP {g.dp} x micro-batch "
            f"{g.sharding.mbs}{f' x PP {g.pp}, as virtual stages need' if vpp > 1 else ''}.",
            f"Make it a multiple of {step(g):,}.",
        ),
    )


def _ranks(grid: Strategy) -> int:
    """Count the devices that hold one copy of the model."""
    return grid.sharding.tp * grid.sharding.ep * grid.pp


def _virtual_stages(grid: Strategy, job: Job) -> list[int]:
    """Interleaving takes equal chunks, and micro-batches in groups of PP."""
    group = grid.dp * grid.sharding.mbs * grid.pp
    is_uneven = job.layers % grid.pp or job.global_batch_size % group
    if job.tinker_compatible or grid.pp == 1 or is_uneven:
        return [1]
    return divisors(job.layers // grid.pp, min(MAX_VIRTUAL_STAGES, MAX_RANKS // _ranks(grid)))


def _zero_stages(grid: Strategy, job: Job) -> list[int]:
    if grid.dp == 1:
        return [0]
    if job.tinker_compatible:
        return [0] if grid.sharding.ep > 1 else [0, 1]
    # ZeRO 1 is never slower or larger than none. Trainers run 2 and 3 only without a pipeline.
    return [1, 2, 3] if grid.pp == 1 else [1]
