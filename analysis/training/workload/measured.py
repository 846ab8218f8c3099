"""The workload of a profile: its blocks as they were measured."""

from __future__ import annotations

from collections.abc import Sequence

from ....core.errors import PlanError
from ....core.text import examples
from ..accelerators import Accelerator
from ..job import Choices, Job, Sharding
from .blocks import Blocks
from .network import Network, mib_per_us
from .profile import Profile


class Measured:
    is_measured = True
    recompute_modes: tuple[str, ...] = ("none", "full")

    def __init__(self, profile: Profile, job: Job, accelerator: Accelerator) -> None:
        self._profile = profile
        self.layer_kinds = (0,) * job.layers
        self.network = Network(
            profile.intra_node,
            profile.inter_node,
            job.devices,
            job.devices_per_node,
            mib_per_us(accelerator.memory_gb_per_s),
        )

    def shardings(self, choices: Choices) -> Sequence[Sharding]:
        fixed = choices.tp, choices.sp, choices.ep, choices.mbs
        measured = list(self._profile.blocks)
        agreeing = [
            sharding
            for sharding in measured
            if all(wanted in (None, own) for wanted, own in zip(fixed, sharding, strict=False))
        ]
        if not agreeing:
            raise PlanError(
                f"{self._profile.path} has no rows for {_name(fixed)}.",
                "Profile that, or choose from "
                f"{examples([_name(sharding) for sharding in measured], 12)}.",
            )
        return agreeing

    def blocks(self, sharding: Sharding) -> Blocks:
        return self._profile.blocks[sharding]


def _name(sizes: Sequence[int | None]) -> str:
    named = zip(Sharding._fields[:4], sizes, strict=False)
    return "_".join(f"{name}{size:d}" for name, size in named if size is not None)
