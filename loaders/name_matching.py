"""Pair the names of two models that differ by levels added or removed.

Two names can pair when one is the other with some levels left out, and both end alike. What is
left of them without their common ending is a rule, such as `text_encoder.text_model.` to
`text_encoder.`. Rules that explain more tensors go first, so a lone name that happens to fit
somewhere else follows its neighbours. Where the evidence is even, nothing is guessed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from ..core.tensor_info import Shape

Pair = tuple[str, str]  # a source name and a target name
Rule = tuple[str, str]  # a source prefix and a target prefix
KEEP: Rule = ("", "")


@dataclass
class Matching:
    """Target names by source name, and the candidates of sources that could not be decided."""

    pairs: dict[str, str] = field(default_factory=dict)
    ambiguous: dict[str, list[str]] = field(default_factory=dict)


def match_names(source: Mapping[str, Shape], target: Mapping[str, Shape]) -> Matching:
    """Pair names. A pair's shapes differ only where neither side had a partner that fits."""
    if source.keys() == target.keys():
        return Matching({name: name for name in source})
    candidates = [(name, name) for name in source if name in target]
    candidates += _shortenings(source, target)
    candidates += [(short, long) for long, short in _shortenings(target, source)]

    matching = Matching()
    _assign(matching, [(old, new) for old, new in candidates if source[old] == target[new]])
    _assign(matching, candidates)
    _unpair_strays(matching)
    return matching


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


def _assign(matching: Matching, candidates: list[Pair]) -> None:
    rules = [rule_for(*pair) for pair in candidates]
    support = Counter(rules)
    tiers: dict[tuple[int, bool], list[Pair]] = defaultdict(list)
    for pair, rule in zip(candidates, rules, strict=True):
        tiers[support[rule], rule == KEEP].append(pair)

    taken = {*matching.pairs.values(), *(n for names in matching.ambiguous.values() for n in names)}
    for rank in sorted(tiers, reverse=True):
        tier = tiers[rank]
        while tier := [
            (old, new)
            for old, new in tier
            if old not in matching.pairs and old not in matching.ambiguous and new not in taken
        ]:
            forced = _forced(tier)
            matching.pairs.update(forced)
            for old, new in forced or tier:
                taken.add(new)
                if not forced:
                    matching.ambiguous.setdefault(old, []).append(new)


def _forced(pairs: list[Pair]) -> list[Pair]:
    """Return the pairs in which one side has no other choice, and no rival in the same plight."""
    olds, news = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
    needy = [(old, new) for old, new in pairs if olds[old] == 1 or news[new] == 1]
    olds, news = Counter(old for old, _ in needy), Counter(new for _, new in needy)
    return [(old, new) for old, new in needy if olds[old] == 1 and news[new] == 1]


def _unpair_strays(matching: Matching) -> None:
    """A layer's tensors come from one layer: `old.fc.weight` does not go with `fc.bias`."""
    origins: dict[str, set[str]] = defaultdict(set)
    for old, new in matching.pairs.items():
        origins[_layer(new)].add(_layer(old))
    matching.pairs = {
        old: new
        for old, new in matching.pairs.items()
        if old == new or len(origins[_layer(new)]) == 1
    }


def _layer(name: str) -> str:
    return name.rpartition(".")[0]
