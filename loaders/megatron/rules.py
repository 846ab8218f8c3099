"""The words in which `families` describes a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ..config import TowerKey

Place = Literal["first", "layer", "last"]
ROWS, COLUMNS = 0, 1
EXPERT = "{}"  # stands for an expert's number in a name


class Leaf(NamedTuple):
    """One of a module's tensors."""

    hf: str
    megatron: str
    axes: tuple[int | None, int | None]
    """The axis that is cut when the module is cut by rows, and by columns. None is copied."""


WEIGHT = Leaf("weight", "weight", (0, 1))
BIAS = Leaf("bias", "bias", (0, None))
LORA_LEAVES = (
    Leaf("lora_A.weight", "lora_A.default.weight", (None, 1)),
    Leaf("lora_B.weight", "lora_B.default.weight", (0, None)),
    Leaf("lora_B.bias", "lora_B.default.bias", (0, None)),
    Leaf("lora_magnitude_vector", "lora_magnitude_vector.default.weight", (0, None)),
    Leaf("lora_embedding_A", "lora_embedding_A.default", (1, None)),
    Leaf("lora_embedding_B", "lora_embedding_B.default", (None, 0)),
)


@dataclass(frozen=True, eq=False)
class Rule:
    """One of Megatron's modules, and the Hugging Face modules that it is made of."""

    megatron: str
    hf: str
    """Several are separated by spaces."""
    cut: int | None = None
    """ROWS or COLUMNS under tensor parallelism. None is copied to every rank."""
    place: Place = "layer"
    by_head: bool = False
    """Query, key and value take turns head by head. Other fused modules do so rank by rank."""
    group: str = ""
    """Modules of a group are there or absent together. One without a group is always there."""
    anchor: str = ""
    """The prefix in a `Spelling` that the module lies under, if not its tower's."""
    unbiased: int | None = None
    """The part that has no bias in Hugging Face, and one of zeros in Megatron."""
    dot: str = "."
    """What Megatron puts between the module's name and the tensor's."""

    @property
    def parts(self) -> list[str]:
        return self.hf.split()

    @property
    def is_fused(self) -> bool:
        return self.by_head or " " in self.hf

    @property
    def is_expert(self) -> bool:
        return EXPERT in self.megatron

    def unfused(self) -> Iterator[Rule]:
        """Yield the modules that stand for this one under `enable_canonical_hf_struct`."""
        if len(self.parts) == 1:
            yield replace(self, by_head=False) if self.by_head else self
            return
        parent = self.megatron.rpartition(".")[0]
        for part in self.parts:
            name = f"{parent}.{part.rpartition('.')[2]}"
            yield replace(self, megatron=name, hf=part, by_head=False, unbiased=None)


@dataclass(frozen=True, eq=False)
class Tower:
    """A stack of layers with what comes before and after it."""

    key: TowerKey
    megatron_prefix: str
    megatron_layers: str
    hf_layers: str
    rules: tuple[Rule, ...]
    attached: tuple[str, str] | None = None
    """A list of modules that Megatron keeps inside layers, and the config's key for which."""

    @property
    def title(self) -> str:
        return TITLES[self.key]

    def unfused(self) -> Tower:
        return replace(self, rules=tuple(new for rule in self.rules for new in rule.unfused()))


TITLES: dict[TowerKey, str] = {
    "llm": "the language model",
    "vit": "the vision tower",
    "audio": "the audio tower",
}


@dataclass(frozen=True)
class Spelling:
    """How one version of transformers names a family's tensors."""

    prefixes: Mapping[str, str]
    """By tower and by anchor."""
    words: Mapping[str, str] = field(default_factory=dict)
    """What it writes for a piece of the rules' names."""


@dataclass(frozen=True)
class Family:
    towers: tuple[Tower, ...]
    spellings: tuple[Spelling, ...]
    """The first is that of the released checkpoints."""
    experts: str = "separate"
    """How those store their experts: see `experts`."""
    untrained: tuple[str, ...] = ()
    """Prefixes of the tensors that Megatron's model does not have."""
    defaults: Mapping[str, int] = field(default_factory=dict)
    """What the released configs leave to transformers."""


class Slot(NamedTuple):
    """One tensor of Megatron's model, before it is cut."""

    tower: Tower
    rule: Rule
    leaf: Leaf
    layer: int | None = None
    expert: int | None = None

    @property
    def axis(self) -> int | None:
        return None if self.rule.cut is None else self.leaf.axes[self.rule.cut]

    @property
    def megatron_name(self) -> str:
        layer = "" if self.layer is None else f"{self.tower.megatron_layers}.{self.layer}."
        module = self.rule.megatron.format(self.expert)
        return f"{self.tower.megatron_prefix}{layer}{module}{self.rule.dot}{self.leaf.megatron}"
