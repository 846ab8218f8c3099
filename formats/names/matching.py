"""Pair the names of two models that differ by levels added or removed.

Two names can pair when one is the other with some levels left out, and both end alike. What is
left of them without their common ending is a rule, such as `text_encoder.text_model.` to
`text_encoder.`. Where names could pair in several ways, rules that explain more tensors go first.
Where the evidence is even, nothing is guessed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from ...core.tensor_info import Shape

Pair = tuple[str, str]  # a source name and a target name
Rule = tuple[str, str]  # a source prefix and a target prefix
KEEP: Rule = ("", "")


@dataclass
class Matching:
    """Target names by source name, and the candidates of sources that could not be decided."""

    pairs: dict[str, str] = field(default_factory=dict)
    ambiguous: dict[str, list[str]] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    """The target names in either."""

    def settle(self, candidates: list[Pair]) -> None:
        """Pair by elimination among equally good candidates. What is left is ambiguous."""
        while forced := _forced(candidates := self._open(candidates)):
            self.pairs.update(forced)
            self.taken.update(new for _, new in forced)
        for old, new in candidates:
            self.ambiguous.setdefault(old, []).append(new)
            self.taken.add(new)

    def _open(self, candidates: list[Pair]) -> list[Pair]:
        return [
            (old, new)
            for old, new in candidates
            if old not in self.pairs and old not in self.ambiguous and new not in self.taken
        ]


def match_names(source: Mapping[str, Shape], target: Mapping[str, Shape]) -> Matching:
    """Pair names. A pair's shapes differ only where neither side had a partner that fits."""
    if source.keys() == target.keys():
        return Matching({name: name for name in source}, taken=set(source))
    candidates = [(name, name) for name in source if name in target]
    candidates += _shortenings(source, target)
    candidates += [(short, long) for long, short in _shortenings(target, source)]
    fitting = [(old, new) for old, new in candidates if source[old] == target[new]]

    # If the smallest changes leave exactly one way to pair everything, that is the way.
    for levels in sorted(set(map(_levels_changed, fitting))):
        matching = Matching()
        matching.settle([pair for pair in fitting if _levels_changed(pair) <= levels])
        if len(matching.pairs) == min(len(source), len(target)) and not matching.ambiguous:
            return _without_strays(matching)
    matching = Matching()
    for tier in (*_by_support(fitting), *_by_support(candidates)):
        matching.settle(tier)
    return _without_strays(matching)


def rule_for(old: str, new: str) -> Rule:
    """Return the shortest change of prefix that turns one name into the other."""
    old_levels, new_levels = old.split("."), new.split(".")
    while old_levels and new_levels and old_levels[-1] == new_levels[-1]:
        old_levels.pop()
        new_levels.pop()
    return ".".join([*old_levels, ""]), ".".join([*new_levels, ""])


def _shortenings(long_names: Collection[str], short_names: Collection[str]) -> Iterator[Pair]:
    """Yield each long name with each short name that is the same but for some levels."""
    names_with: dict[str, set[str]] = defaultdict(set)
    for name in long_names:
        for level in name.split("."):
            names_with[level].add(name)
    for short in short_names:
        levels = short.split(".")
        rarest, *others = sorted((names_with[level] for level in levels), key=len)
        for long in sorted(rarest.intersection(*others) - {short}):
            *parents, last = long.split(".")
            remaining = iter(parents)
            if last == levels[-1] and all(level in remaining for level in levels[:-1]):
                yield long, short


def _levels_changed(pair: Pair) -> int:
    return abs(pair[0].count(".") - pair[1].count("."))


def _by_support(candidates: list[Pair]) -> list[list[Pair]]:
    """Group pairs by how many follow the same rule, most first. Keeping a name wins a tie."""
    rules = [rule_for(*pair) for pair in candidates]
    support = Counter(rules)
    tiers: dict[tuple[int, bool], list[Pair]] = defaultdict(list)
    for pair, rule in zip(candidates, rules, strict=True):
        tiers[support[rule], rule == KEEP].append(pair)
    return [tiers[rank] for rank in sorted(tiers, reverse=True)]


def _forced(pairs: list[Pair]) -> list[Pair]:
    """Return the pairs in which one side has no other choice, and no rival in the same plight."""
    olds, news = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
    needy = [(old, new) for old, new in pairs if olds[old] == 1 or news[new] == 1]
    olds, news = Counter(old for old, _ in needy), Counter(new for _, new in needy)
    return [(old, new) for old, new in needy if olds[old] == 1 and news[new] == 1]


def _without_strays(matching: Matching) -> Matching:
    """Undo pairs that only happen to fit.

    A layer's tensors come from one layer, so `old.fc.weight` does not go with `fc.bias`. And a
    level that comes or goes does so whole, so `blocks.norm` is not `norm` while `blocks.fc` stays.
    """
    origins: dict[str, set[str]] = defaultdict(set)
    for old, new in matching.pairs.items():
        origins[_layer(new)].add(_layer(old))
    staying = {level for old, new in matching.pairs.items() if old == new for level in _levels(old)}

    def belongs(old: str, new: str) -> bool:
        short, long = sorted((old, new), key=len)
        changed = next(level for level in _levels(long) if not short.startswith(level))
        return len(origins[_layer(new)]) == 1 and changed not in staying

    pairs = {old: new for old, new in matching.pairs.items() if old == new or belongs(old, new)}
    undone = {new for old, new in matching.pairs.items() if old not in pairs}
    return Matching(pairs, matching.ambiguous, matching.taken - undone)


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _levels(name: str) -> Iterator[str]:
    """Yield `a.`, `a.b.` and `a.b.c.` for `a.b.c`."""
    return accumulate(f"{level}." for level in name.split("."))
