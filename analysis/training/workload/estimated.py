"""The workload of a model that nobody has profiled: its shape, on a data sheet's device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from ....core.errors import PlanError
from ..accelerators import A100_MATMUL_SHARE, Accelerator
from ..job import RECOMPUTE, Choices, Job, Sharding
from ..search.space import divisors, fixed_or, narrowed
from ..shape.sizes import ModelShape
from .blocks import Blocks
from .formulas import FITTED, Constants, Formulas
from .network import Link, Network, mib_per_us

MAX_MICRO_BATCH = 16  # searched; by then the weights' traffic no longer counts
LINK_EFFICIENCY = 0.8
LATENCY_US = 10


class Estimated:
    is_measured = False

    def __init__(
        self,
        shape: ModelShape,
        job: Job,
        accelerator: Accelerator,
        *,
        flash_attention: bool = True,
        constants: Constants = FITTED,
    ) -> None:
        self._shape, self._job = shape, job
        kinds = list(dict.fromkeys(shape.layers))
        self.layer_kinds = tuple(kinds.index(layer) for layer in shape.layers)
        # Flash attention keeps no scores, so selective recompute would save nothing.
        self.recompute_modes = ("none", "full") if flash_attention else RECOMPUTE
        intra_node, inter_node = (
            Link((0,), (1000 * LINK_EFFICIENCY * mib_per_us(speed),))
            for speed in (accelerator.intra_node_gb_per_s, accelerator.inter_node_gb_per_s)
        )
        memory = mib_per_us(accelerator.memory_gb_per_s)
        self.network = Network(
            intra_node, inter_node, job.devices, job.devices_per_node, memory, LATENCY_US
        )
        # The constants were fitted on A100s, which come closer to their peak than later devices.
        tflops = accelerator.tflops * accelerator.matmul_share / A100_MATMUL_SHARE
        formulas = partial(Formulas, shape, job, tflops, self.network, flash_attention, constants)
        self._blocks = cache(lambda sharding: formulas(sharding).blocks(kinds))

    def shardings(self, choices: Choices) -> Sequence[Sharding]:
        job, experts = self._job, self._shape.experts
        if (choices.ep or 1) > 1 and not experts:
            raise PlanError(
                f"EP {choices.ep} needs experts, and the model is dense.", "Leave it out."
            )
        if experts % (choices.ep or 1):
            raise PlanError(
                f"EP {choices.ep} does not divide the model's {experts} experts.",
                f"Use {' or '.join(map(str, divisors(experts)))}.",
            )
        return [
            Sharding(tp, sp, ep, mbs)
            for tp, sp in self._tensor_splits(choices)
            for ep in fixed_or(choices.ep, divisors(experts or 1, job.devices))
            for mbs in fixed_or(choices.mbs, divisors(job.global_batch_size, MAX_MICRO_BATCH))
        ]

    def blocks(self, sharding: Sharding) -> Blocks:
        return self._blocks(sharding)

    def _tensor_splits(self, choices: Choices) -> list[tuple[int, bool]]:
        """Sequence parallelism saves memory at no cost, so it is on wherever it can be."""
        job, sizes = self._job, self._shape.tensor_parallel_sizes()
        valid = [
            tp for tp in divisors(self._shape.hidden) if not any(n % tp for n in sizes.values())
        ]
        if choices.tp and choices.tp not in valid:
            name, size = next(item for item in sizes.items() if item[1] % choices.tp)
            raise PlanError(
                f"TP {choices.tp} does not divide the model's {size:,} {name}.",
                f"Use {' or '.join(map(str, valid))}.",
            )
        splits = [
            (tp, tp > 1 and job.seq_length % tp == 0 if choices.sp is None else choices.sp)
            for tp in fixed_or(choices.tp, [tp for tp in valid if tp <= job.devices_per_node])
        ]
        splits = narrowed(
            splits,
            lambda split: not split[1] or (split[0] > 1 and job.seq_length % split[0] == 0),
            lambda _: PlanError(
                f"Sequence parallelism needs a TP above 1 that divides the {job.seq_length:,} "
                "tokens.",
                "Change one of them.",
            ),
        )
        return narrowed(
            splits,
            lambda split: split[1] or split[0] == 1 or not self._shape.experts,
            lambda split: PlanError(
                f"Experts under TP {split[0]} need sequence parallelism, and so a sequence "
                "length that TP divides.",
                "Change one of them.",
            ),
        )
