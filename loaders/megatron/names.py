"""From a tensor's name to its slot, on either side, and from a slot to Hugging Face's names."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

from .model import Model
from .rules import BIAS, EXPERT, LORA_LEAVES, WEIGHT, Leaf, Rule, Slot, Spelling, Tower

NEWEST = -1  # in place of a spelling's number: the one with model.language_model, if there is one

_NUMBER = r"(0|[1-9][0-9]{0,5})"
_EXPERT_NUMBER = re.compile(rf"(?<=experts\.){_NUMBER}(?=\.)")
_WRAPPERS = re.compile(r"(?<![^.])(?:module|base_model\.model|base_layer)\.")
# Transformer Engine keeps a norm inside the next module, and a rank's experts in one.
_ALIASES = (
    (re.compile(r"self_attention\.linear_qkv\.layer_norm_"), "input_layernorm."),
    (re.compile(r"mlp\.linear_fc1\.layer_norm_"), "pre_mlp_layernorm."),
    (re.compile(r"experts\.(linear_fc\d\.[a-z]+)(\d+)$"), r"experts.local_experts.\2.\1"),
)

_Table = dict[tuple[bool, str], tuple[Rule, Leaf, int]]
"""By whether a name lies in a layer, and the rest of it: a rule, a leaf and the part's number."""


@dataclass(frozen=True)
class Naming:
    """The choices that a Hugging Face checkpoint made, which Megatron's files do not show."""

    spelling: int = 0
    prefix: str = ""
    experts: str = ""
    """One of the forms in `experts`. Empty is the family's."""
    head: str = ""
    """One of the three kinds of head in `weights`. Empty is what the config says."""
    vocabulary: int = 0
    """The embedding's rows without padding. 0 is what the config says."""


@dataclass(frozen=True)
class HfNames:
    """A family's names in one spelling."""

    model: Model
    spelling: Spelling
    prefix: str = ""

    @classmethod
    def of(cls, model: Model, naming: Naming) -> HfNames:
        spellings = model.family.spellings
        if naming.spelling == NEWEST:
            nested = (s for s in spellings if s.prefixes["llm"].endswith("model.language_model."))
            return cls(model, next(nested, spellings[0]), naming.prefix)
        return cls(model, spellings[naming.spelling % len(spellings)], naming.prefix)

    def place(self, name: str) -> tuple[Slot, int] | None:
        """Return the slot that a tensor belongs to, and which part of it the tensor is."""
        found = self._parse(name)
        return found if found and self.name(*found) == name else None

    def _parse(self, name: str) -> tuple[Slot, int] | None:
        for ours, theirs in self.spelling.words.items():
            name = name.replace(theirs, ours)
        for tower in self.model.towers:
            for anchor in _anchors(tower):
                start = self._start(tower, anchor)
                if name.startswith(start):
                    rest = self._into_layer(tower, name.removeprefix(start))
                    found = _look_up(tower, tower.hf_layers, _hf_table(tower), rest)
                    if found and found[0].rule.anchor == anchor:
                        return found
        return None

    def name(self, slot: Slot, part: int = 0) -> str:
        tower, module = slot.tower, slot.rule.parts[part].format(slot.expert)
        owner, _, inner = module.partition(".")
        if slot.layer in self._hosts(tower) and tower.attached and owner == tower.attached[0]:
            module = f"{owner}.{self._hosts(tower).index(slot.layer)}.{inner}"
        elif slot.layer is not None:
            module = f"{tower.hf_layers}.{slot.layer}.{module}"
        name = f"{self._start(tower, slot.rule.anchor)}{module}.{slot.leaf.hf}"
        for ours, theirs in self.spelling.words.items():
            name = name.replace(ours, theirs)
        return name

    def _start(self, tower: Tower, anchor: str) -> str:
        return self.prefix + self.spelling.prefixes[anchor or tower.key]

    def _hosts(self, tower: Tower) -> list[int | None]:
        hosts = tower.attached and self.model.settings(tower.key).get(*tower.attached[1:])
        return hosts if isinstance(hosts, list) else []

    def _into_layer(self, tower: Tower, name: str) -> str:
        found = tower.attached and re.fullmatch(rf"({tower.attached[0]})\.{_NUMBER}(\..+)", name)
        if not found or int(found[2]) >= len(hosts := self._hosts(tower)):
            return name
        return f"{tower.hf_layers}.{hosts[int(found[2])]}.{found[1]}{found[3]}"


def best_spelling(model: Model, names: Collection[str], prefix: str) -> tuple[int, int]:
    """Return the spelling that gives most of the names back as they are, and how many."""

    def known(spelling: Spelling) -> int:
        hf = HfNames(model, spelling, prefix)
        return sum(hf.place(name) is not None for name in names)

    counts = [known(spelling) for spelling in model.family.spellings]
    return counts.index(max(counts)), max(counts)


def parse_megatron(model: Model, name: str) -> Slot | None:
    """Return the slot of a tensor in a rank file, with the layer and expert as numbered there."""
    name = _WRAPPERS.sub("", name)
    for pattern, replacement in _ALIASES:
        name = pattern.sub(replacement, name)
    for tower in model.towers:
        rest = name.removeprefix("text_decoder." if tower.key == "llm" else tower.megatron_prefix)
        if rest != name or tower.key == "llm":
            found = _look_up(tower, tower.megatron_layers, _megatron_table(tower), rest)
            return found[0] if found else None
    return None


def _look_up(tower: Tower, layers: str, table: _Table, name: str) -> tuple[Slot, int] | None:
    layer = expert = None
    if found := re.match(rf"{layers}\.{_NUMBER}\.", name):
        layer, name = int(found[1]), name[found.end() :]
    if found := _EXPERT_NUMBER.search(name):
        expert, name = int(found[0]), _EXPERT_NUMBER.sub(EXPERT, name, count=1)
    entry = table.get((layer is not None, name))
    if entry is None or entry[0].is_expert != (expert is not None):
        return None
    return Slot(tower, entry[0], entry[1], layer, expert), entry[2]


def _leaves(tower: Tower) -> Iterator[tuple[bool, Rule, Leaf]]:
    for rule in tower.rules:
        for leaf in (WEIGHT, BIAS, *(() if rule.is_fused else LORA_LEAVES)):
            yield rule.place == "layer", rule, leaf


@cache
def _anchors(tower: Tower) -> list[str]:
    return sorted({rule.anchor for rule in tower.rules})


@cache
def _hf_table(tower: Tower) -> _Table:
    return {
        (in_layer, f"{module}.{leaf.hf}"): (rule, leaf, part)
        for in_layer, rule, leaf in _leaves(tower)
        for part, module in enumerate(rule.parts)
    }


@cache
def _megatron_table(tower: Tower) -> _Table:
    return {
        (in_layer, f"{rule.megatron}{rule.dot}{leaf.megatron}"): (rule, leaf, 0)
        for in_layer, rule, leaf in _leaves(tower)
    }
