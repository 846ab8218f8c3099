"""Put a strategy's blocks into stages, under the 1F1B schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from ....core.layout import Stages
from ....core.sizes import MIB
from ..job import Job, Strategy
from ..workload.blocks import Block, Workload
from .plan import Plan, Run, Stage
from .schedule import warm_up_passes
from .terms import block_terms, gathered_mib, recomputed_mib

BOUND_SLACK = 1 - 1e-9  # a bound may be met exactly, by a sum that was added up in another order


class Pipeline:
    """Costs the splits of one strategy."""

    def __init__(self, workload: Workload, job: Job, strategy: Strategy) -> None:
        self.workload, self.job, self.strategy = workload, job, strategy
        self.micro_batches = job.global_batch_size // (strategy.dp * strategy.sharding.mbs)
        blocks = workload.blocks(strategy.sharding)
        head = blocks.tied_head if strategy.pp == 1 and blocks.tied_head else blocks.head
        self.embedding, self.norm, self.head = (
            Run(block, block_terms(block, job, strategy, workload.network))
            for block in (blocks.embedding, blocks.norm, head)
        )
        self._mask_mib = job.seq_length**2 / MIB if workload.is_measured else 0
        self.layers = [self._layer(block) for block in blocks.layers]
        # Every stage is given room for the most demanding kind of layer.
        self._recomputed_mib = max(recomputed_mib(b, strategy.recompute) for b in blocks.layers)
        self._reserved_mib = max(block.reserved_mib for block in blocks.layers)
        self._gathered_mib = max(gathered_mib(block, job, strategy) for block in blocks.layers)
        self.least_us, self.least_mib = (bound * BOUND_SLACK for bound in self._bounds())

    def plan(self, split: Stages) -> Plan:
        kinds, pp = self.workload.layer_kinds, self.strategy.pp
        cuts = accumulate((count for row in split for count in row), initial=0)
        chunks = [kinds[start:end] for start, end in pairwise(cuts)]
        stages = tuple(self.stage(index, chunks[index::pp]) for index in range(pp))
        return Plan(self.job, self.strategy, split, self.micro_batches, stages)

    def in_flight(self, index: int) -> float:
        """Count the micro-batches whose activations a stage holds, in whole-stage units."""
        pp, vpp = self.strategy.pp, self.strategy.vpp
        return min((warm_up_passes(index, pp, vpp) + 1) / vpp, self.micro_batches)

    def stage(self, index: int, chunks: Sequence[Sequence[int]]) -> Stage:
        """Cost a stage from the kinds of the layers in each of its virtual stages."""
        pp, vpp = self.strategy.pp, self.strategy.vpp
        ends = [self.embedding] * (index == 0) + [self.head] * (index == pp - 1)
        gathered = (gathered_mib(run.block, self.job, self.strategy) for run in ends)
        layer = self.layers[0].block
        receives, sends = vpp - (index == 0), vpp - (index == pp - 1)
        return Stage(
            index=index,
            layers=sum(map(len, chunks)),
            in_flight=self.in_flight(index),
            runs=tuple(self._runs(index, chunks)),
            receive_us=receives and receives * self._transfer_us(layer.input_mib, index, index - 1),
            send_us=sends and sends * self._transfer_us(layer.output_mib, index, index + 1),
            recomputed_mib=self._recomputed_mib if any(chunks) else 0,
            gathered_mib=max([self._gathered_mib, *gathered]),
            reserved_mib=max([self._reserved_mib, *(run.block.reserved_mib for run in ends)]),
        )

    def _bounds(self) -> tuple[float, float]:
        """Return an iteration time and a peak memory that no split goes below."""
        pp, vpp = self.strategy.pp, self.strategy.vpp
        counted = [(1, run.terms) for run in (self.embedding, self.norm, self.head)]
        counted += [
            (n, self.layers[k].terms) for k, n in Counter(self.workload.layer_kinds).items()
        ]
        passes = (pp - 1) / vpp + self.micro_batches
        time_us = sum(n * (passes * terms.time_us + terms.update_us) for n, terms in counted)
        most = self.in_flight(0)  # a measured activation can be negative
        memory = sum(n * min(terms.memory_mib(1), terms.memory_mib(most)) for n, terms in counted)
        return time_us / pp, memory / pp + self._reserved_mib

    def _layer(self, block: Block) -> Run:
        strategy = self.strategy
        terms = block_terms(block, self.job, strategy, self.workload.network, strategy.recompute)
        if self.job.tinker_compatible:  # which charges the one mask to every layer
            terms = terms._replace(mask_mib=self._mask_mib)
        return Run(block, terms)

    def _runs(self, index: int, chunks: Sequence[Sequence[int]]) -> Iterator[Run]:
        usual = self.in_flight(index)
        # The chunks in flight may all be the fullest one.
        kept = [sum(self.layers[kind].terms.activations_mib for kind in chunk) for chunk in chunks]
        in_flight = usual * (len(kept) * max(kept) / sum(kept) if len(set(kept)) > 1 else 1)
        mask_mib = 0 if self.job.tinker_compatible else self._mask_mib
        for chunk, kinds in enumerate(chunks):
            runs = []
            if index == 0 and chunk == 0:
                runs.append(self._opening(replace(self.embedding, in_flight=usual), False))
            for kind, members in groupby(kinds):
                layer, count = self.layers[kind], len(list(members))
                run = Run(layer.block, layer.terms, count, in_flight, chunk)
                first = run if runs else self._opening(run, self.strategy.recompute == "full")
                if mask_mib:
                    first = replace(first, terms=first.terms._replace(mask_mib=mask_mib))
                    mask_mib = 0
                if first is not run:
                    runs.append(replace(first, count=1))
                    run = replace(run, count=count - 1)
                runs += [run] if run.count else []
            if index == self.strategy.pp - 1 and chunk == len(chunks) - 1:
                runs += [replace(run, chunk=chunk) for run in (self.norm, self.head)]
            yield from runs

    def _opening(self, run: Run, is_recomputed: bool) -> Run:
        """Add the input of a stage's first block. Tinker adds it even where recompute has it."""
        if not self.workload.is_measured or (is_recomputed and not self.job.tinker_compatible):
            return run
        return replace(run, terms=run.terms._replace(inputs_mib=run.block.input_mib))

    def _transfer_us(self, size_mib: float, index: int, other: int) -> float:
        network, strategy = self.workload.network, self.strategy
        tp, sp = strategy.sharding[:2]
        route = index, other % strategy.pp, tp * strategy.dp
        if self.job.tinker_compatible:
            return network.tinker_transfer_us(size_mib, *route)
        if self.workload.is_measured or sp:
            return network.stage_transfer_us(size_mib, *route)
        # Each rank sends a part of what all hold, and the receivers gather the parts.
        return network.stage_transfer_us(size_mib / tp, *route) + network.gather_us(size_mib, tp)
