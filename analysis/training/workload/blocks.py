"""A model as blocks with a time and a size, whether these were measured or estimated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..job import Choices, Sharding
from .network import Network


@dataclass(frozen=True)
class Block:
    """On one device, for one micro-batch. Weights are counted in 16 bits."""

    name: str
    forward_us: float
    backward_us: float
    input_mib: float
    output_mib: float
    weights_mib: float
    activations_mib: float
    reserved_mib: float
    master_multiplier: float | None = None
    optimizer_multiplier: float | None = None
    # Only an estimate tells the rest apart.
    expert_weights_mib: float = 0
    """The part of `weights_mib` in routed experts, which fewer devices have in common."""
    frozen_mib: float = 0
    """Weights that are not trained, beside `weights_mib`."""
    frozen_expert_mib: float = 0
    exchange_us: float = 0
    """Tensor- and expert-parallel communication, once forward and once backward."""
    attention_us: float = 0
    scores_mib: float = 0
    """Selective recompute spends `attention_us` to drop this part of the activations."""
    extra_activations_mib: float = 0
    """What the block keeps beyond the published formula that gives `activations_mib`."""


@dataclass(frozen=True)
class Blocks:
    embedding: Block
    layers: tuple[Block, ...]
    """One for each kind of transformer layer."""
    norm: Block
    head: Block
    tied_head: Block | None = None
    """The head in the embedding's own stage, if they share their weights."""


class Workload(Protocol):
    is_measured: bool
    """Measured activations lack the block's input, and an attention mask comes on top."""
    layer_kinds: tuple[int, ...]
    """For each layer, its index in `Blocks.layers`."""
    recompute_modes: tuple[str, ...]
    """Those that are worth searching."""
    network: Network

    def shardings(self, choices: Choices) -> Sequence[Sharding]:
        """List those that agree with `choices`, or raise PlanError to say why none does."""

    def blocks(self, sharding: Sharding) -> Blocks: ...
