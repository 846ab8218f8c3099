"""Megatron's 1F1B schedule, plain or interleaved, played out to give each pass its time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from .plan import Plan, Stage
from .terms import total

USUAL_SLOTS = 4_096  # more would be too thin to see
MAX_SLOTS = 32_768
MIN_SHOWN_MICRO_BATCHES = 16


class Slot(NamedTuple):
    kind: str
    """One of "forward", "backward" and the "update" that ends the iteration."""
    micro_batch: int | None
    chunk: int
    start_us: float
    end_us: float


def warm_up_passes(stage: int, pp: int, vpp: int) -> int:
    """Count the forward passes that a stage runs before it alternates."""
    return pp - stage - 1 if vpp == 1 else 2 * (pp - stage - 1) + (vpp - 1) * pp


def shown_micro_batches(plan: Plan) -> int | None:
    """Count the micro-batches that show a warm-up, pace and drain, unless they are too many."""
    pp, vpp = plan.strategy.pp, plan.strategy.vpp
    wanted = min(max(3 * pp, MIN_SHOWN_MICRO_BATCHES), USUAL_SLOTS // (2 * pp * vpp))
    shown = min(plan.micro_batches, max(pp, wanted - wanted % pp))
    return shown if (2 * shown * vpp + 1) * pp <= MAX_SLOTS else None


def play(plan: Plan, micro_batches: int) -> list[list[Slot]]:
    """Start each pass once its stage is free and the pass that feeds it has ended."""
    pp, vpp = plan.strategy.pp, plan.strategy.vpp
    queues = [deque(_order(stage, pp, vpp, micro_batches)) for stage in range(pp)]
    durations = [_durations(stage, pp, vpp) for stage in plan.stages]
    slots: list[list[Slot]] = [[] for _ in range(pp)]
    # A micro-batch takes 2 × pp × vpp steps: through all chunks and back.
    next_step, ready_us = [0] * micro_batches, [0.0] * micro_batches
    while any(queues):
        for stage, queue in enumerate(queues):
            while queue:
                kind, batch, chunk = queue[0]
                place = chunk * pp + stage
                if next_step[batch] != (place if kind == "forward" else 2 * pp * vpp - 1 - place):
                    break
                queue.popleft()
                start = max(ready_us[batch], slots[stage][-1].end_us if slots[stage] else 0)
                ready_us[batch] = start + durations[stage][kind, chunk]
                next_step[batch] += 1
                slots[stage].append(Slot(kind, batch, chunk, start, ready_us[batch]))
    for own, update_us in zip(slots, (stage.update_us for stage in plan.stages), strict=True):
        if update_us:
            own.append(Slot("update", None, 0, own[-1].end_us, own[-1].end_us + update_us))
    return slots


def _order(stage: int, pp: int, vpp: int, micro_batches: int) -> Iterator[tuple[str, int, int]]:
    """Yield a stage's passes. Micro-batches go through each chunk in groups of `pp`."""
    table = [
        (batch, chunk)
        for group in range(0, micro_batches, pp)
        for chunk in range(vpp)
        for batch in range(group, min(group + pp, micro_batches))
    ]
    lead = warm_up_passes(stage, pp, vpp)
    for step in range(len(table) + lead):
        if step < len(table):
            yield "forward", *table[step]
        if step >= lead:
            batch, chunk = table[step - lead]
            yield "backward", batch, vpp - 1 - chunk


def _durations(stage: Stage, pp: int, vpp: int) -> dict[tuple[str, int], float]:
    """A pass ends with its send: forward to the next stage, backward to the one before."""
    is_first, is_last = stage.index == 0, stage.index == pp - 1
    durations = {}
    for chunk in range(vpp):
        terms = total((run.count, run.terms) for run in stage.runs if run.chunk == chunk)
        onward = 0 if is_last and chunk == vpp - 1 else stage.send_us / (vpp - is_last)
        back = 0 if is_first and chunk == 0 else stage.receive_us / (vpp - is_first)
        durations["forward", chunk] = terms.forward_us + terms.forward_exchange_us + onward
        durations["backward", chunk] = terms.backward_us + terms.backward_exchange_us + back
    return durations
