"""What one block costs under a strategy, in terms that add up over a stage."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..job import Job, Strategy
from ..workload.blocks import Block
from ..workload.network import Network


class Terms(NamedTuple):
    """On one device. Passes, exchanges and activations are for one micro-batch."""

    forward_us: float = 0
    backward_us: float = 0
    """With what is recomputed."""
    forward_exchange_us: float = 0
    backward_exchange_us: float = 0
    gradient_sync_us: float = 0
    optimizer_step_us: float = 0
    weights_mib: float = 0
    gradients_mib: float = 0
    gradient_copy_mib: float = 0
    master_mib: float = 0
    optimizer_state_mib: float = 0
    unsharded_master_mib: float = 0
    unsharded_optimizer_state_mib: float = 0
    inputs_mib: float = 0
    activations_mib: float = 0
    extra_activations_mib: float = 0
    mask_mib: float = 0

    @property
    def exchange_us(self) -> float:
        return self.forward_exchange_us + self.backward_exchange_us

    @property
    def time_us(self) -> float:
        return self.forward_us + self.backward_us + self.exchange_us

    @property
    def update_us(self) -> float:
        """Once per iteration."""
        return self.gradient_sync_us + self.optimizer_step_us

    def memory_mib(self, in_flight: float) -> float:
        state = self.weights_mib + self.gradients_mib + self.gradient_copy_mib
        kept = self.inputs_mib + self.activations_mib + self.extra_activations_mib
        return state + self.master_mib + self.optimizer_state_mib + in_flight * kept + self.mask_mib


def total(counted: Iterable[tuple[int, Terms]]) -> Terms:
    rows = (terms if count == 1 else [count * term for term in terms] for count, terms in counted)
    return Terms(*map(sum, zip(*rows, strict=True)))


def block_terms(
    block: Block, job: Job, strategy: Strategy, network: Network, recompute: str = "none"
) -> Terms:
    """Cost a block, but for its input and mask, which depend on its place in a stage."""
    tp, ep, dp, zero = strategy.sharding.tp, strategy.sharding.ep, strategy.dp, strategy.zero
    sizes = job.sizes(block.master_multiplier, block.optimizer_multiplier)
    trained, experts, frozen = block.weights_mib, block.expert_weights_mib, block.frozen_mib
    shard = (trained - experts) / dp + experts * ep / dp
    frozen_experts = block.frozen_expert_mib
    frozen_shard = (frozen - frozen_experts) / dp + frozen_experts * ep / dp
    weights = shard + frozen_shard if zero == 3 else trained + frozen
    gradients, updated = shard if zero >= 2 else trained, shard if zero else trained

    def gather_us(multiplier: float, mib: float = trained, expert_mib: float = experts) -> float:
        common = network.gather_us(multiplier * (mib - expert_mib), dp, tp)
        return common + network.gather_us(multiplier * expert_mib, dp // ep, tp * ep)

    forward_exchange = backward_exchange = block.exchange_us
    sync_us = step_us = 0.0
    if not job.tinker_compatible:
        gradient_size = sizes.gradients + sizes.gradient_copy
        scatter_us, collect_us = gather_us(gradient_size), gather_us(sizes.weights)
        # Without whole gradients, each micro-batch must send its own. Likewise for weights.
        sync_us = (2 * scatter_us, scatter_us + collect_us, collect_us, 0)[zero]
        if zero >= 2:
            backward_exchange += scatter_us
        if zero == 3:
            collect_us += gather_us(sizes.weights, frozen, frozen_experts)
            forward_exchange += collect_us
            backward_exchange += collect_us
        moved = gradient_size + 2 * (sizes.master + sizes.optimizer) + sizes.weights
        step_us = moved * updated / network.memory_mib_per_us

    again_us, kept, extra = 0.0, block.activations_mib, block.extra_activations_mib
    if recompute == "selective":
        again_us, kept = block.attention_us, kept - block.scores_mib
    elif recompute == "full":
        again_us, kept, extra = block.forward_us, block.input_mib, 0
        backward_exchange += block.exchange_us
    return Terms(
        forward_us=block.forward_us,
        backward_us=block.backward_us + again_us,
        forward_exchange_us=forward_exchange,
        backward_exchange_us=backward_exchange,
        gradient_sync_us=sync_us,
        optimizer_step_us=step_us,
        weights_mib=sizes.weights * weights,
        gradients_mib=sizes.gradients * gradients,
        gradient_copy_mib=sizes.gradient_copy * gradients,
        master_mib=sizes.master * updated,
        optimizer_state_mib=sizes.optimizer * updated,
        unsharded_master_mib=sizes.master * trained,
        unsharded_optimizer_state_mib=sizes.optimizer * trained,
        activations_mib=kept,
        extra_activations_mib=extra,
    )


def recomputed_mib(block: Block, recompute: str) -> float:
    """Return the activations that come back, for a moment, in the backward pass."""
    if recompute == "full":
        return block.activations_mib + block.extra_activations_mib
    return block.scores_mib if recompute == "selective" else 0


def gathered_mib(block: Block, job: Job, strategy: Strategy) -> float:
    """Return what ZeRO 2 and 3 hold whole while they work on a block."""
    if strategy.zero < 2:
        return 0
    sizes = job.sizes(None, None)
    whole = (sizes.gradients + sizes.gradient_copy) * block.weights_mib
    if strategy.zero == 3:
        whole += sizes.weights * (block.weights_mib + block.frozen_mib)
    return whole
