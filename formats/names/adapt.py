"""Rename a checkpoint's tensors to the names that a model has, or say why they do not fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...core.errors import WeightsMismatchError
from ...core.tensor_info import Shape
from ...core.text import counted, examples, quoted
from ...loaders.checkpoint import Checkpoint
from .matching import KEEP, match_names, rule_for

if TYPE_CHECKING:
    from torch import nn

# Constants that models compute for themselves, and that some library versions also save.
HARMLESS_BUFFERS = (".position_ids", ".rotary_emb.inv_freq")
MAX_RENAMES_SHOWN = 10


@dataclass(frozen=True)
class Rename:
    """A change of prefix, and the number of tensors that it applied to."""

    old_prefix: str
    new_prefix: str
    count: int

    def __str__(self) -> str:
        old, new = quoted(f"{self.old_prefix}*"), quoted(f"{self.new_prefix}*")
        return f"Renamed {old} to {new}: {counted(self.count, 'tensor')}."


@dataclass(frozen=True)
class AdaptReport:
    """How every tensor was accounted for."""

    tensor_count: int
    renames: tuple[Rename, ...]
    ignored: tuple[str, ...]
    """Harmless buffers that only one side has."""
    tied: tuple[str, ...]
    """Names that the checkpoint lacks because the model shares them with a tensor that it has."""

    def __str__(self) -> str:
        lines = [f"{counted(self.tensor_count, 'tensor')} matched, none missing or unexpected."]
        lines += map(str, self.renames[:MAX_RENAMES_SHOWN])
        if rest := self.renames[MAX_RENAMES_SHOWN:]:
            lines.append(f"Renamed {sum(rename.count for rename in rest):,} more likewise.")
        if self.ignored:
            lines.append(f"Ignored as harmless: {examples(self.ignored)}.")
        if self.tied:
            lines.append(f"Tied to other weights: {examples(self.tied)}.")
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        return {
            "tensors": self.tensor_count,
            "renames": [
                {"from": rename.old_prefix, "to": rename.new_prefix, "tensors": rename.count}
                for rename in self.renames
            ],
            "ignored": list(self.ignored),
            "tied": list(self.tied),
        }


def adapt_keys(
    checkpoint: Checkpoint, target: nn.Module | Mapping[str, Any]
) -> tuple[Checkpoint, AdaptReport]:
    """Return a lazy view of `checkpoint` under the names of `target`, and what was done.

    `target` is a module (on any device, meta too), another checkpoint, or a mapping from name to
    tensor or shape. Raises WeightsMismatchError unless every tensor on both sides has one partner
    of its own shape.
    """
    found, wanted = checkpoint.shapes, _shapes_of(target)
    matching = match_names(found, wanted)
    pairs = matching.pairs

    spoken_for = matching.taken
    unexpected = [name for name in found if name not in pairs and name not in matching.ambiguous]
    missing = [name for name in wanted if name not in spoken_for]
    ignored = [name for name in unexpected + missing if f".{name}".endswith(HARMLESS_BUFFERS)]
    groups = [] if isinstance(target, Mapping) else tied_names(target)
    tied = [n for group in groups if spoken_for & {*group} for n in group if n not in spoken_for]

    excused = {*ignored, *tied}
    faults = {
        "missing": [name for name in missing if name not in excused],
        "unexpected": [name for name in unexpected if name not in excused],
        "ambiguous": [
            f"{old} could be {' or '.join(news[:2])}" for old, news in matching.ambiguous.items()
        ],
        "misshapen": [
            f"{old} is {list(found[old])}, not {list(wanted[new])}"
            for old, new in pairs.items()
            if found[old] != wanted[new]
        ],
    }
    if listed := listed_faults(faults):
        raise WeightsMismatchError(
            f"its {counted(len(found), 'tensor')} do not fit the model's {len(wanted):,}: "
            f"{listed}.",
            "Check that the file is whole and belongs to this model and config.",
            path=checkpoint.path,
        )

    rules = Counter(rule_for(old, new) for old, new in pairs.items())
    renames = tuple(Rename(*rule, count) for rule, count in rules.most_common() if rule != KEEP)
    adapted = checkpoint.renamed({old: pairs[old] for old in found if old in pairs})
    return adapted, AdaptReport(len(pairs), renames, tuple(ignored), tuple(tied))


def tied_names(module: nn.Module) -> list[list[str]]:
    """Group a module's state dict names by tensor. Most groups have one name."""
    groups: dict[int, list[str]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        groups.setdefault(id(tensor), []).append(name)
    return list(groups.values())


def _shapes_of(target: nn.Module | Mapping[str, Any]) -> dict[str, Shape]:
    if isinstance(target, Checkpoint):
        return target.shapes
    values: Mapping[str, Any] = target if isinstance(target, Mapping) else target.state_dict()
    return {name: tuple(getattr(value, "shape", value)) for name, value in values.items()}


def listed_faults(faults: Mapping[str, Collection[str]]) -> str:
    """Give the count and some examples of each kind of fault that occurs."""
    return "; ".join(f"{len(of):,} {kind} ({examples(of)})" for kind, of in faults.items() if of)
