"""The routed experts of a mixture of experts, layer by layer. Only real tensors are added up."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from .anatomy import Anatomy, Part
from .facts import Facts
from .inventory import Entry, known_sum, router_sizes, total_bytes, total_params

_UP_TO_LAST_NUMBER = re.compile(r"(?:.*\.)?\d+(?=\.)")


@dataclass(frozen=True)
class MoeLayer:
    name: str
    index: int
    """Its number in its stack. A model with two stacks has some numbers twice."""
    experts: int | None
    experts_per_token: int | None
    routed_bytes: int
    routed_params: int | None

    @property
    def idle_params(self) -> int | None:
        """The parameters of the experts that one token does not use."""
        if self.routed_params is None or not self.experts or self.experts_per_token is None:
            return None
        return self.routed_params * max(0, self.experts - self.experts_per_token) // self.experts

    def to_json(self) -> dict[str, object]:
        counts = {"experts": self.experts, "experts_per_token": self.experts_per_token}
        return {"name": self.name, "index": self.index, **counts, "bytes": self.routed_bytes}


@dataclass(frozen=True)
class Moe:
    """A model's experts, without those for multi-token prediction. A dense model has no layers."""

    layers: tuple[MoeLayer, ...] = ()
    shared_bytes: int = 0
    is_unrecognized: bool = False
    """Whether the config has experts that no tensor looks like. They then count as the rest."""

    @property
    def experts_per_layer(self) -> int | None:
        """The largest count, where layers differ."""
        return _largest([layer.experts for layer in self.layers])

    @property
    def experts_per_token(self) -> int | None:
        return _largest([layer.experts_per_token for layer in self.layers])

    @property
    def routed_bytes(self) -> int:
        return sum(layer.routed_bytes for layer in self.layers)

    @property
    def routed_params(self) -> int | None:
        return known_sum([layer.routed_params for layer in self.layers])

    @property
    def idle_params(self) -> int | None:
        return None if self.is_unrecognized else known_sum([x.idle_params for x in self.layers])

    @property
    def one_expert_bytes(self) -> int | None:
        """The bytes of one expert in every layer: the mean one, where a layer's differ."""
        return known_sum([x.routed_bytes // x.experts if x.experts else None for x in self.layers])


def measure_experts(anatomy: Anatomy, facts: Facts) -> Moe:
    by_name: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in anatomy.of(Part.ROUTED):
        by_name[_layer_name(entry)].append(entry)
    routers = anatomy.of(Part.ROUTER)
    layers = [_layer(name, entries, routers, facts) for name, entries in by_name.items()]
    layers.sort(key=lambda layer: (re.sub(r"\d+", "", layer.name), layer.index, layer.name))
    is_expected = (facts.count("experts") or 0) > 1 and facts.flag("is_moe") is not False
    return Moe(tuple(layers), total_bytes(anatomy.of(Part.SHARED)), is_expected and not layers)


def _layer_name(entry: Entry) -> str:
    """Take every number before the expert's own, because layers may be nested in stages."""
    match = _UP_TO_LAST_NUMBER.match(entry.owner or entry.name)
    return match[0] if match else ""


def _layer(name: str, entries: Sequence[Entry], routers: Sequence[Entry], facts: Facts) -> MoeLayer:
    index = entries[0].layer.index if entries[0].layer else 0
    experts = (
        _stored_experts(entries) or facts.count("experts", index) or _router_rows(name, routers)
    )
    per_token = facts.count("experts_per_token", index) or None
    return MoeLayer(name, index, experts, per_token, total_bytes(entries), total_params(entries))


def _stored_experts(entries: Sequence[Entry]) -> int:
    """Count numbered experts, or take the first axis of fused ones. A flattened stack gives 0."""
    if numbers := {number for entry in entries for number in entry.experts}:
        return len(numbers)
    shapes = (entry.shape or entry.info.shape for entry in entries if not entry.is_scale)
    return min((shape[0] for shape in shapes if len(shape) > 2), default=0)


def _router_rows(layer: str, routers: Sequence[Entry]) -> int | None:
    return max(router_sizes(e for e in routers if e.name.startswith(f"{layer}.")), default=None)


def _largest(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else max(filter(None, counts), default=0)
