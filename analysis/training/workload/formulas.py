"""A block's time and memory from the sizes of its matrices.

Activations follow Korthikanti et al. (arXiv:2205.05198), as Megatron's own report does. A pass
takes its arithmetic at a share of the peak rate, and then its traffic to the device's memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ....core.sizes import MIB
from ..job import Job, Sharding
from ..shape.sizes import TOWER_KEYS, LayerShape, Matrices, ModelShape, count_params, widths
from .blocks import Block, Blocks
from .network import Network

RUNTIME_MIB = 2048  # the driver, the libraries' workspaces and the communicators' buffers
FP32_RATE = 0.5  # of the 16-bit rate, with TF32
GRADIENT_PASSES = 4  # over a 16-bit weight's bytes, to read and write its 32-bit gradient


class Constants(NamedTuple):
    matmul_efficiency: float
    activation_passes: float
    """How often a forward pass moves each byte of activations that it makes."""


FITTED = Constants(0.865, 3.7)  # by benchmarks/plan.py


class _Work(NamedTuple):
    """One device's part in a forward pass."""

    flops: float = 0
    """Of the linear layers."""
    attention_flops: float = 0
    made_mib: float = 0
    params: float = 0
    trained_params: float = 0


@dataclass(frozen=True)
class Formulas:
    shape: ModelShape
    job: Job
    tflops: float
    network: Network
    flash_attention: bool
    constants: Constants
    sharding: Sharding

    def blocks(self, kinds: Sequence[LayerShape]) -> Blocks:
        head = self._head()
        return Blocks(
            embedding=self._embedding(),
            layers=tuple(map(self._layer, kinds)),
            norm=self._norm(),
            head=head,
            tied_head=replace(head, weights_mib=0, frozen_mib=0) if self.shape.is_tied else None,
        )

    def _layer(self, layer: LayerShape) -> Block:
        hidden, (tp, _, ep, mbs, _) = self.shape.hidden, self.sharding
        dense, routed = layer.attention + layer.feed_forward, layer.experts_per_token
        held = layer.experts / ep  # every device gets as many tokens as it sends
        expert_params = held * count_params(layer.expert) / tp
        params = count_params(dense) / tp + layer.copied_params + expert_params
        active = (count_params(dense) + routed * count_params(layer.expert)) / tp
        expert_adapters = self._adapter_params(layer.expert)
        adapters = self._adapter_params(dense)
        trained = adapters + held * expert_adapters if self.job.lora_rank else params
        active += adapters + routed * expert_adapters

        # Bytes per token. The paper's layer has a plain MLP, and as many keys as queries.
        inner = 8 * hidden + 4 * min(widths(layer.feed_forward, hidden), default=0)
        kept = self._residual_mib(10 * hidden) + self._split_mib(inner)
        # In truth each matrix keeps its far side, and each expert its tokens in and out.
        inner = 2 * (sum(widths(dense, hidden)) + routed * sum(widths(layer.expert, hidden)))
        counted = self._residual_mib(8 * hidden) + self._split_mib(inner + 4 * routed * hidden)
        kept = counted if routed else kept  # the paper has no experts
        extra = max(0, counted - kept)

        seq, heads = self.job.seq_length, self.shape.heads or 1
        reach = seq if layer.reach is None else min(seq, layer.reach)
        if self.flash_attention:  # which skips what the mask hides
            scored, scores = reach * (1 - reach / (2 * seq)), 0.0
        else:
            scored = seq if reach else 0
            scores = self._split_mib(5 * heads * scored)
        attention_flops = 4 * mbs * seq * scored * heads * self.shape.head_dim / tp
        work = _Work(
            2 * mbs * seq * active, attention_flops, kept + extra + scores, params, trained
        )

        # An all-reduce after attention and one after the MLP; tokens go to experts and come back.
        exchange_us = 4 * self.network.gather_us(self._stream_mib, tp)
        if routed:
            exchange_us += 2 * self.network.all_to_all_us(routed * self._stream_mib / tp, ep, tp)
            exchange_us += 2 * self.network.gather_us((routed - 1) * self._stream_mib, tp)
        block = self._block("moe_block" if routed else "transformer_block", work, kept + scores)
        return replace(
            block,
            expert_weights_mib=_mib(
                held * expert_adapters if self.job.lora_rank else expert_params
            ),
            frozen_expert_mib=_mib(expert_params) if self.job.lora_rank else 0,
            exchange_us=exchange_us,
            attention_us=self._time_us(attention_flops, self.constants.activation_passes * scores),
            scores_mib=scores,
            extra_activations_mib=extra,
            reserved_mib=RUNTIME_MIB + work.made_mib,
        )

    def _embedding(self) -> Block:
        """It keeps the token ids and a dropout mask."""
        shape, tp = self.shape, self.sharding.tp
        table = shape.vocabulary * shape.hidden / tp
        kept = self._split_mib(8 + shape.hidden)
        return replace(
            self._block("embedding", _Work(made_mib=self._stream_mib), kept),
            weights_mib=0 if self.job.lora_rank else _mib(table),
            frozen_mib=_mib(
                shape.tower_params / min(shape.tower_tp(key, tp) for key in TOWER_KEYS)
                + (table if self.job.lora_rank else 0)
            ),
            exchange_us=self.network.gather_us(self._stream_mib, tp),
        )

    def _norm(self) -> Block:
        hidden = self.shape.hidden
        kept = self._residual_mib(2 * hidden)
        work = _Work(
            made_mib=kept, params=hidden, trained_params=0 if self.job.lora_rank else hidden
        )
        return self._block("final_norm", work, kept)

    def _head(self) -> Block:
        """It keeps its input and 32-bit logits, and makes 16-bit ones on the way."""
        shape, (tp, _, _, mbs, _) = self.shape, self.sharding
        table = shape.vocabulary * shape.hidden / tp
        logits = self._split_mib(4 * shape.vocabulary) / self._width
        flops = 2 * mbs * self.job.seq_length * table
        work = _Work(flops, 0, logits, table, 0 if self.job.lora_rank else table)
        return replace(
            self._block("post_process", work, self._residual_mib(2 * shape.hidden) + logits),
            exchange_us=self.network.gather_us(self._stream_mib, tp),
            reserved_mib=RUNTIME_MIB + self._split_mib(2 * shape.vocabulary),
        )

    def _block(self, name: str, work: _Work, kept_mib: float) -> Block:
        """Backward is two forwards' work, or one where weights are frozen."""
        weights, trained = _mib(work.params), _mib(work.trained_params)
        moved = self.constants.activation_passes * work.made_mib
        is_frozen = bool(self.job.lora_rank)
        # Flash attention computes its scores again, which is half of its forward pass.
        attention_flops = (2.5 if self.flash_attention else 2) * work.attention_flops
        backward_flops = (1 if is_frozen else 2) * work.flops + attention_flops
        backward_mib = 2 * moved + self._width * weights + GRADIENT_PASSES * trained
        boundary = self._residual_mib(2 * self.shape.hidden)
        return Block(
            name=name,
            forward_us=self._time_us(
                work.flops + work.attention_flops, moved + self._width * weights
            ),
            backward_us=self._time_us(backward_flops, backward_mib),
            input_mib=boundary,
            output_mib=boundary,
            weights_mib=trained,
            activations_mib=kept_mib,
            reserved_mib=RUNTIME_MIB,
            frozen_mib=weights if is_frozen else 0,
        )

    def _adapter_params(self, matrices: Matrices) -> float:
        """Count a LoRA on each matrix. Tensor parallelism splits only the far side's factor."""
        far = sum(widths(matrices, self.shape.hidden))
        return self.job.lora_rank * (sum(map(sum, matrices)) - far + far / self.sharding.tp)

    def _time_us(self, flops: float, moved_mib: float) -> float:
        rate = self.tflops * 1e6 * self.constants.matmul_efficiency
        rate *= FP32_RATE if self.job.precision == "fp32" else 1
        return flops / rate + moved_mib / self.network.memory_mib_per_us

    @property
    def _width(self) -> int:
        """Of a number, in 16 bits."""
        return 2 if self.job.precision == "fp32" else 1

    @property
    def _stream_mib(self) -> float:
        """One micro-batch's hidden states, whole."""
        return self._split_mib(2 * self.shape.hidden) * self.sharding.tp

    def _split_mib(self, token_bytes: float) -> float:
        """Size what tensor parallelism splits."""
        tokens = self.sharding.mbs * self.job.seq_length
        return self._width * token_bytes * tokens / self.sharding.tp / MIB

    def _residual_mib(self, token_bytes: float) -> float:
        """Size what only sequence parallelism splits."""
        return self._split_mib(token_bytes) * (1 if self.sharding.sp else self.sharding.tp)


def _mib(params: float) -> float:
    return 2 * params / MIB
