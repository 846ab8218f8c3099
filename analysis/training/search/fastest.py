"""Find the fastest layouts under a memory limit. Bounds spare most strategies their split."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ....core.progress import Progress, no_progress
from ..job import Choices, Job
from ..workload.blocks import Workload
from .pipeline import Pipeline
from .plan import Plan
from .space import list_strategies
from .split import Splitter

TINKER_ROUNDS = 5  # splits of one strategy, each smaller than the one before
TINKER_STEP_MIB = 1e-7
TIE_DIGITS = 12  # times that differ only in how they were added up are equal


@dataclass(frozen=True)
class Found:
    strategies_considered: int
    best: tuple[Plan, ...]
    """Fastest first. Empty if nothing fits."""
    rejected: Plan | None
    """Of the strategies' fastest splits, the fastest that is over the limit."""
    plan: Plan
    """The best, or where nothing fits, the one that needs least memory."""


def search(
    workload: Workload,
    job: Job,
    choices: Choices,
    limit_mib: float,
    top: int,
    progress: Progress = no_progress,
) -> Found:
    """Return the `top` fastest layouts that stay strictly under the limit."""
    candidates = [Pipeline(workload, job, each) for each in list_strategies(workload, job, choices)]
    best: list[Plan] = []
    rejected: Plan | None = None
    for done, candidate in enumerate(sorted(candidates, key=lambda c: c.least_us)):
        progress(done / len(candidates))
        may_rank = len(best) < top or candidate.least_us <= best[-1].iteration_us
        may_rank &= candidate.least_mib < limit_mib
        may_be_rejected = not rejected or candidate.least_us <= rejected.iteration_us
        if not may_rank and not (may_be_rejected and limit_mib < math.inf):
            continue
        splits = Splitter(candidate, choices)
        plan = splits.fastest(math.inf)
        if plan and plan.peak_mib >= limit_mib:
            rejected = min(plan, rejected or plan, key=_rank)
            plan = splits.fastest(limit_mib) if may_rank else None
        if plan and may_rank:
            best = sorted([*best, *_with_smaller(plan, splits)], key=_rank)[:top]
    shown = best[0] if best else _smallest(candidates, choices)
    return Found(len(candidates), tuple(best), rejected, shown)


def _with_smaller(plan: Plan, splits: Splitter) -> Iterator[Plan]:
    """Tinker also lists the splits that are fastest below each peak that it has found."""
    yield plan
    for _ in range(TINKER_ROUNDS - 1 if plan.job.tinker_compatible else 0):
        if (smaller := splits.fastest(plan.peak_mib - TINKER_STEP_MIB)) is None:
            return
        yield (plan := smaller)


def _smallest(candidates: list[Pipeline], choices: Choices) -> Plan:
    first, *others = sorted(candidates, key=lambda candidate: candidate.least_mib)
    found = Splitter(first, choices).smallest()
    for candidate in others:
        if candidate.least_mib <= found.peak_mib:
            plan = Splitter(candidate, choices).smallest()
            found = min(found, plan, key=lambda plan: _rank(plan)[::-1])
    return found


def _rank(plan: Plan) -> tuple[float, float]:
    time, memory = (float(f"{x:.{TIE_DIGITS}g}") for x in (plan.iteration_us, plan.peak_mib))
    return time, memory
