"""A whole model's tensors by slot: what lies between Hugging Face's names and the rank files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...core.errors import Option
from ...core.text import counted, examples, quoted
from ..config import TowerKey
from ..tensors.lazy import LazyTensor
from ..tensors.views import chunk, join, window, zeros_like
from .experts import Tensors, with_separate_experts, with_stacked_experts
from .families import ATTENTION_OUT, DENSE, EMBEDDING, HEAD, SPARSE
from .model import GIVE_CONFIG, Model, Sizes
from .names import HfNames, Naming, best_spelling
from .rules import BIAS, LORA_LEAVES, WEIGHT, Leaf, Rule, Slot, Tower

Parts = Sequence[LazyTensor]
"""What Megatron fuses into one tensor: query, key and value; gate and up; or only one."""

OWN_HEAD, TIED_HEAD, STORED_HEAD = "own", "tied", "tied and stored"
BUFFERS = ("rotary_emb.inv_freq", "rotary_pos_emb.inv_freq")  # that old checkpoints saved
ADD_CONFIG = "Put the base model's config.json in this folder."


@dataclass(frozen=True)
class Weights:
    model: Model
    naming: Naming
    slots: Mapping[Slot, Parts]
    untrained: Tensors
    """What Megatron's model does not have, under Hugging Face's names."""

    @classmethod
    def from_hf(cls, model: Model, tensors: Tensors, prefix: str = "") -> Weights:
        """Give every tensor its slot, or raise CheckpointError."""
        untrained = {name: t for name, t in tensors.items() if is_untrained(model, name)}
        tensors, form = with_separate_experts(tensors)
        names = [name for name in tensors if name not in untrained]
        naming = Naming(best_spelling(model, names, prefix)[0], prefix, form)
        hf = HfNames.of(model, naming)
        found: dict[Slot, dict[int, LazyTensor]] = defaultdict(dict)
        unknown = []
        for name in names:
            if place := hf.place(name):
                found[place[0]][place[1]] = tensors[name]
            else:
                unknown.append(name)
        if unknown:
            advice = ADD_CONFIG if model.is_guessed else "Check that the config is this model's."
            raise model.error(
                f"{counted(len(unknown), 'tensor')} would be lost, because Megatron's {model.kind} "
                f"has no place for: {examples(unknown)}.",
                f"{advice} The layout 'dcp' takes any tensor.",
                Option("config", "Give another config with {}."),
            )
        slots = {slot: _parts(hf, slot, parts) for slot, parts in found.items()}
        return cls(model, naming, slots, untrained)

    def to_hf(self) -> dict[str, LazyTensor]:
        hf, tensors = HfNames.of(self.model, self.naming), {}
        for slot in self.in_order():
            parts = self.slots[slot]
            if len(slot.rule.parts) == 1:
                parts = [join(parts, 0)]
            for index, part in enumerate(parts):
                # A key's bias moves every score of a query alike, so a trained one changes nothing.
                if (slot.leaf, index) != (BIAS, slot.rule.unbiased):
                    tensors[hf.name(slot, index)] = part
        if not self.is_adapter:
            form = self.naming.experts or self.model.family.experts
            tensors = with_stacked_experts(tensors, form)
        return {**tensors, **self.untrained}

    def in_order(self) -> list[Slot]:
        """Return the slots in the order in which the model runs."""

        def position(slot: Slot) -> tuple[object, ...]:
            place = ("first", "layer", "last").index(slot.rule.place)
            rule = slot.tower.rules.index(slot.rule)
            return self.model.towers.index(slot.tower), place, slot.layer, rule, slot.expert

        return sorted(self.slots, key=position)

    @property
    def is_adapter(self) -> bool:
        return any(slot.leaf in LORA_LEAVES for slot in self.slots)

    @property
    def towers(self) -> list[Tower]:
        """Those that have tensors."""
        present = {slot.tower for slot in self.slots}
        return [tower for tower in self.model.towers if tower in present]

    @property
    def embedding(self) -> Slot:
        return Slot(self.model.decoder, EMBEDDING, WEIGHT)

    @property
    def head(self) -> Slot:
        return Slot(self.model.decoder, HEAD, WEIGHT)

    def without_head(self) -> Weights:
        head = self.head
        return replace(self, slots={s: parts for s, parts in self.slots.items() if s != head})

    def vocabulary_axes(self) -> Iterator[tuple[Slot, int]]:
        """Yield the tensors that have an entry for each token, and the axis of those."""
        for slot in self.slots:
            if slot.rule in (EMBEDDING, HEAD) and slot.axis is not None:
                yield slot, slot.axis

    @property
    def vocabulary(self) -> int:
        sizes = (self.slots[slot][0].info.shape[axis] for slot, axis in self.vocabulary_axes())
        return max(sizes, default=0)

    def with_vocabulary(self, size: int) -> Weights:
        """Pad the embedding and the head with zeros, or cut their padding off."""
        slots = dict(self.slots)
        for slot, axis in self.vocabulary_axes():
            (tensor,) = slots[slot]
            extra = size - tensor.info.shape[axis]
            if extra > 0:
                slots[slot] = [join([tensor, zeros_like(tensor, axis, extra)], axis)]
            else:
                slots[slot] = [window(tensor, axis, 0, size)]
        return replace(self, slots=slots)

    def check_complete(self) -> None:
        """Refuse a tower that has more layers or experts than its config, or lacks a tensor."""
        hf = HfNames.of(self.model, self.naming)
        for slot in self.slots:
            if slot.expert is not None and self.model.is_guessed:
                raise self.model.error(
                    "it adapts experts, whose number is unknown.", ADD_CONFIG, GIVE_CONFIG
                )
            sizes = self.model.sizes[slot.tower.key]
            limits = ("layer", slot.layer, sizes.layers), ("expert", slot.expert, sizes.experts)
            for noun, number, count in limits:
                if number is not None and number >= count:
                    raise self.model.error(
                        f"it holds {quoted(hf.name(slot))}, but by the config {slot.tower.title} "
                        f"has {counted(count, noun)}.",
                        "Use the config that belongs to these weights.",
                    )
        if self.is_adapter:
            return
        missing = [hf.name(s) for t in self.towers for s in self._wanted(t) if s not in self.slots]
        if missing:
            raise missing_tensors(self.model, missing)
        for tower in self.towers:
            self._check_attention(tower)

    def _check_attention(self, tower: Tower) -> None:
        """Refuse another model's config, by which query, key and value would be mixed up."""
        shapes = {
            rule: self.slots[Slot(tower, rule, WEIGHT, 0)][0].info.shape
            for rule in tower.rules
            if rule.by_head or rule.megatron == ATTENTION_OUT
        }
        hidden, width, *_ = next(shape for rule, shape in shapes.items() if not rule.by_head)
        settings, sizes = self.model.settings(tower.key), self.model.sizes[tower.key]
        queries = [shape[0] for rule, shape in shapes.items() if rule.by_head]
        if head := settings.count("head_dim"):
            queries.append(head * sizes.heads)
        # A vision config's hidden_size may be that of the language model.
        listed = settings.count("hidden_size") if tower.key == "llm" else None
        if listed not in (None, hidden):
            problem = f"has a hidden_size of {listed}, and in the weights it is {hidden}"
        elif wrong := [rows for rows in queries if rows != width]:
            problem = (
                f"has {sizes.heads} heads and {sizes.kv_heads} key-value heads, so its queries "
                f"are {wrong[0]} wide, and in the weights they are {width}"
            )
        else:
            return
        raise self.model.error(
            f"by the config {tower.title} {problem}.",
            "Use the config that belongs to these weights.",
        )

    def _wanted(self, tower: Tower) -> Iterator[Slot]:
        """Yield what a tower must have. A bias that one layer has, all have."""
        sizes = self.model.sizes[tower.key]
        leaves: dict[Rule, dict[Leaf, None]] = {rule: {WEIGHT: None} for rule in tower.rules}
        groups: dict[int | None, set[str]] = defaultdict(set)
        for slot in self.slots:
            if slot.tower is tower:
                leaves[slot.rule][slot.leaf] = None
                groups[slot.layer].add(slot.rule.group)
        for rule in tower.rules:
            for layer in range(sizes.layers) if rule.place == "layer" else [None]:
                is_dense = rule.group == DENSE and SPARSE not in groups[layer]
                if not rule.group or rule.group in groups[layer] or is_dense:
                    for expert in range(sizes.experts) if rule.is_expert else [None]:
                        yield from (Slot(tower, rule, leaf, layer, expert) for leaf in leaves[rule])


def is_untrained(model: Model, name: str) -> bool:
    return name.startswith(model.family.untrained) or name.endswith(BUFFERS)


def head_widths(model: Model, towers: Iterable[TowerKey]) -> dict[TowerKey, dict[int, str]]:
    """Return the counts of heads that tensor parallelism must divide."""
    sizes = {tower: model.sizes[tower] for tower in towers}
    return {
        tower: {size.kv_heads: "key-value heads", size.heads: "attention heads"}
        for tower, size in sizes.items()
    }


def shares(rule: Rule, sizes: Sizes) -> list[int]:
    """Return the sizes of a fused tensor's parts, in proportion."""
    return [sizes.heads // sizes.kv_heads, 1, 1] if rule.by_head else [1] * len(rule.parts)


def missing_tensors(model: Model, names: Sequence[str]) -> Exception:
    return model.error(
        f"it lacks {counted(len(names), 'tensor')} of the model in its config: {examples(names)}.",
        "Check that all of its files are there, and that the config belongs to them.",
    )


def _parts(hf: HfNames, slot: Slot, found: dict[int, LazyTensor]) -> Parts:
    """Put a slot's tensors in order, and check that they can be fused and cut."""
    rule, model = slot.rule, hf.model
    if any(len(tensor.info.shape) <= (slot.axis or 0) for tensor in found.values()):
        raise model.error(
            f"{quoted(hf.name(slot))} has too few dimensions.", "Save the model again."
        )
    if slot.leaf == BIAS and rule.unbiased is not None and 0 in found:
        if rule.unbiased in found:
            name = hf.name(slot, rule.unbiased)
            raise model.error(f"a {model.kind} has no {quoted(name)}.", "Remove that tensor.")
        found[rule.unbiased] = zeros_like(found[0], 0, found[0].info.shape[0])
    if absent := [hf.name(slot, part) for part in range(len(rule.parts)) if part not in found]:
        raise missing_tensors(model, absent)
    stored = [found[part] for part in range(len(rule.parts))]
    if not rule.is_fused:
        return stored
    sizes = model.sizes[slot.tower.key]
    parts = stored if len(stored) > 1 else [chunk(stored[0], 0, index, 3) for index in range(3)]
    groups, ratio = sizes.kv_heads if rule.by_head else 1, shares(rule, sizes)
    unit, left = divmod(sum(tensor.info.shape[0] for tensor in stored), groups * sum(ratio))
    wanted = [zeros_like(parts[0], 0, groups * share * unit).info for share in ratio]
    if left or wanted != [part.info for part in parts]:
        shapes = ", ".join(f"{t.info.dtype} {list(t.info.shape)}" for t in stored)
        heads = f" for {sizes.heads} heads and {groups} key-value heads" if rule.by_head else ""
        raise model.error(
            f"{quoted(hf.name(slot))} and the tensors that go with it ({shapes}) cannot be fused "
            f"into one tensor{heads}.",
            "Check the config, and that they have one dtype.",
        )
    return parts
