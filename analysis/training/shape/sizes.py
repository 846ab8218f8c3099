"""A language model as the sizes of its matrices, which is all that an estimate needs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import CheckpointError, Option
from ...model.facts import Facts, LenientConfig

TOWER_KEYS = ("vision_config", "audio_config")

Matrices = tuple[tuple[int, int], ...]
"""The outputs and inputs of linear layers."""


def count_params(matrices: Matrices) -> int:
    return sum(rows * columns for rows, columns in matrices)


def widths(matrices: Matrices, hidden: int) -> list[int]:
    """Return the side of each matrix that is away from the residual stream."""
    return [columns if rows == hidden else rows for rows, columns in matrices]


@dataclass(frozen=True)
class LayerShape:
    attention: Matrices
    feed_forward: Matrices
    """The dense one, or the shared experts."""
    expert: Matrices = ()
    """One of the routed experts."""
    experts: int = 0
    experts_per_token: int = 0
    copied_params: int = 0
    """Norms, routers and biases, which count whole on every tensor-parallel rank."""
    reach: int | None = None
    """How many tokens attention looks back: None for all, and 0 for linear attention."""

    @property
    def params(self) -> int:
        dense = count_params(self.attention + self.feed_forward) + self.copied_params
        return dense + self.experts * count_params(self.expert)


@dataclass(frozen=True)
class ModelShape:
    hidden: int
    vocabulary: int
    heads: int | None
    kv_heads: int | None
    head_dim: int
    layers: tuple[LayerShape, ...]
    is_tied: bool
    facts: Facts
    tower_params: int = 0
    """Vision and audio encoders, and whatever else lies outside the language model."""
    notes: tuple[str, ...] = ()

    @property
    def params(self) -> int:
        """Of the language model."""
        tables = self.hidden * self.vocabulary * (1 if self.is_tied else 2)
        return tables + self.hidden + sum(layer.params for layer in self.layers)

    @property
    def experts(self) -> int:
        """The number that expert parallelism must divide; 0 for a dense model."""
        return math.gcd(*(layer.experts for layer in self.layers))

    def tensor_parallel_sizes(self) -> dict[str, int]:
        """Name what tensor parallelism must divide."""
        blocks = (m for layer in self.layers for m in (layer.feed_forward, layer.expert))
        return {
            "attention heads": self.heads or 1,
            "key-value heads": self.kv_heads or self.heads or 1,
            "hidden units": self.hidden,
            "feed-forward units": math.gcd(*(w for m in blocks for w in widths(m, self.hidden))),
        }

    def tower_tp(self, key: str, tp: int) -> int:
        """Return the largest part of `tp` by which the tower under a config's `key` divides."""
        section = self.facts.get(key)
        if not isinstance(section, dict):
            return tp
        tower = Facts(LenientConfig(section))
        names = "heads", "encoder_attention_heads", "intermediate_size", "encoder_ffn_dim"
        return math.gcd(tp, *(tower.count(name) or 0 for name in names))


def head_sizes(facts: Facts, hidden: int) -> tuple[int | None, int | None, int]:
    """Return the heads, the key-value heads, and a head's mean size over keys and values."""
    heads, kv_heads = facts.count("heads") or None, facts.kv_heads()
    key = facts.count("head_dim") or hidden // (heads or 1)
    if facts.count("latent_dim"):
        kv_heads = heads
        if own := facts.count("qk_nope_head_dim"):
            key = own + (facts.count("rope_dim") or 0)
    return heads, kv_heads, (key + (facts.count("value_dim") or key)) // 2


def not_a_language_model(path: Path, cause: str) -> CheckpointError:
    return CheckpointError(
        path,
        f"{cause}.",
        "Training is estimated for decoder-only language models.",
        Option("profile", "Plan any other from measured blocks, with {}."),
    )
