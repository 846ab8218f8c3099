"""Cut the layers into contiguous stages so that the worst stage is as good as it can be."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ....core.layout import Stages
from ..job import Choices
from .pipeline import Pipeline
from .plan import Plan
from .space import fixed_split

Table = NDArray[np.float64]


@lru_cache(maxsize=1)  # every strategy of a search has the same layers
def _count_kinds(kinds: tuple[int, ...]) -> Table:
    """Return [kind, end, start]: how many layers of each kind lie between two cuts."""
    before = np.zeros((max(kinds) + 1, len(kinds) + 1))
    before[kinds, np.arange(1, len(kinds) + 1)] = 1
    before = before.cumsum(axis=1)
    return before[:, :, None] - before[:, None]


class Splitter:
    """The splits of one strategy, each stage with at least one layer, or the one that is fixed.

    An iteration is the same for every split but for its worst stage's pace, and both pace and
    memory are a stage's fixed part plus a sum over its layers. Tables are [stage, end, start],
    over the cuts that leave every other stage a layer. Sums are counts times costs, so that equal
    stages tie exactly.
    """

    def __init__(self, pipeline: Pipeline, choices: Choices) -> None:
        only = fixed_split(pipeline.strategy, pipeline.job, choices)
        self._pipeline, self._only = pipeline, pipeline.plan(only) if only else None
        if only:
            return
        pp, counts = pipeline.strategy.pp, _count_kinds(pipeline.workload.layer_kinds)
        # Tinker minimises the stage's time even with one micro-batch, where it makes no difference.
        repeats = 1 if pipeline.job.tinker_compatible else pipeline.micro_batches - 1
        terms = [layer.terms for layer in pipeline.layers]
        paces = np.array([repeats * layer.time_us + layer.update_us for layer in terms])
        width = pipeline.job.layers + 1 - pp
        self._pace, self._memory = np.empty((2, pp, width, width))
        for index in range(pp):
            stage = pipeline.stage(index, [[0]])
            sizes = np.array([layer.memory_mib(stage.in_flight) for layer in terms])
            ends = [run.terms for run in stage.runs if run.block is not pipeline.layers[0].block]
            fixed_us = sum(end.time_us for end in ends) + (stage.receive_us + stage.send_us)
            fixed_pace = repeats * fixed_us + sum(end.update_us for end in ends)
            own = counts[:, index + 1 : index + 1 + width, index : index + width]
            self._pace[index] = (own * paces[:, None, None]).sum(axis=0) + fixed_pace
            fixed_mib = stage.peak_mib - sizes[0]
            self._memory[index] = (own * sizes[:, None, None]).sum(axis=0) + fixed_mib
        self._is_cut = np.tri(width, dtype=bool)

    def fastest(self, limit_mib: float) -> Plan | None:
        """Return the fastest split under the limit. Of equally fast ones, the smallest."""
        if self._only:
            return self._only if self._only.peak_mib < limit_mib else None
        fits = self._is_cut & (self._memory < limit_mib)
        pace, split = _minimax(self._pace, fits)
        if split and not self._pipeline.job.tinker_compatible:
            _, split = _minimax(self._memory, fits & (self._pace <= pace))
        return self._pipeline.plan(split) if split else None

    def smallest(self) -> Plan:
        """Return the split with the lowest peak. Of equally small ones, the fastest."""
        if self._only:
            return self._only
        peak, _ = _minimax(self._memory, self._is_cut)
        _, split = _minimax(self._pace, self._is_cut & (self._memory <= peak))
        return self._pipeline.plan(split)


def _minimax(costs: Table, allowed: NDArray[np.bool_]) -> tuple[float, Stages]:
    """Return the least cost of the worst stage and its split, which is empty if none is allowed.

    Ties go to the shortest last stage, and so on backwards, as in Tinker.
    """
    worst = np.where(allowed, costs, np.inf)
    before = np.full(worst.shape[1], np.inf)
    before[0] = 0
    for stage in worst:
        before = np.maximum(stage, before, out=stage).min(axis=1)
    if before[-1] == np.inf:
        return np.inf, ()
    layers, end = [], len(before) - 1
    for stage in worst[::-1]:
        start = len(before) - 1 - int(stage[end, ::-1].argmin())
        layers.append(end - start + 1)
        end = start
    return float(before[-1]), (tuple(reversed(layers)),)
