"""Whether a layout adds up for a model, and if not, the nearest that does."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from ...core.errors import LayoutError
from ...core.layout import Layout, Stages
from ...core.text import counted
from ..config import TowerKey
from .model import Model
from .placement import tp_key, tp_of
from .rules import TITLES

Widths = Mapping[TowerKey, Mapping[int, str]]
"""For each tower, the numbers that its TP size must divide, and what each of them counts."""

PAD_ADVICE = "To keep tp_size, pad the vocabulary with make_vocab_size_divisible_by: 128."
VOCABULARY = "tokens of the vocabulary"


def fit(layout: Layout, model: Model, widths: Widths) -> Layout:
    """Return the layout without what it says of towers that the model lacks, or refuse it."""
    absent: dict[str, Any] = {tp_key(tower): 0 for tower in TITLES if tower not in model.sizes}
    layout = replace(layout, **absent)
    problems = [
        *(problem for tower in TITLES for problem in _layer_problems(layout, model, tower)),
        *_tp_problems(layout, model, widths),
        *_ep_problems(layout, model),
    ]
    if not problems:
        return layout
    ours, nearest = layout.to_json(), _nearest(layout, model, widths).to_json()
    changes = [f"{k}: {json.dumps(nearest.get(k))}" for k in ours if ours[k] != nearest.get(k)]
    advice = f" {PAD_ADVICE}" if any(VOCABULARY in problem for problem in problems) else ""
    raise LayoutError(
        f"the layout does not fit this model: {'; '.join(problems)}.",
        f"The nearest that works has {', '.join(changes)}.{advice}",
        path=model.path,
    )


def remarks(layout: Layout, model: Model) -> Iterator[str]:
    """Yield what is unusual about a layout that fits."""
    stages = layout.stage_count
    for tower in model.sizes:
        key, counts = f"{tower}_pp_layers", layout.layer_counts(tower)
        if not counts and stages > 1:
            yield f"There is no {key}, so {TITLES[tower]} lies whole in the first stage."
        elif counts and len(counts) != stages:
            result = f", so later stages hold copies of {TITLES[tower]}" * (len(counts) < stages)
            listed = counted(len(counts), "stage")
            yield f"Warning: {key} has {listed} and llm_pp_layers has {stages}{result}."


def _layer_problems(layout: Layout, model: Model, tower: TowerKey) -> Iterator[str]:
    key = f"{tower}_pp_layers"
    counts, stage_count = layout.layer_counts(tower), layout.stage_count
    if tower not in model.sizes:
        if any(counts):
            yield f"{key} has {counted(sum(counts), 'layer')}, but a {model.kind} has no such tower"
    elif getattr(layout, key) is not None and sum(counts) != (layers := model.sizes[tower].layers):
        found = f"adds up to {sum(counts)}" if counts else "is empty"
        yield f"{key} {found}, but {TITLES[tower]} has {counted(layers, 'layer')}"
    elif any(counts[stage_count:]):
        yield f"{key} has layers in {len(counts)} stages, but llm_pp_layers has {stage_count}"


def _tp_problems(layout: Layout, model: Model, widths: Widths) -> Iterator[str]:
    for tower in model.sizes:
        size = tp_of(layout, tower)
        key = tp_key(tower) if getattr(layout, tp_key(tower)) else "tp_size"
        uneven = [f"{n:,} {what}" for n, what in widths.get(tower, {}).items() if n % size]
        if uneven:
            yield f"{key} {size} does not divide the {uneven[0]} of {TITLES[tower]}"
        elif layout.tp_ranks % size:
            yield f"{key} {size} does not divide the largest TP size, {layout.tp_ranks}"


def _ep_problems(layout: Layout, model: Model) -> Iterator[str]:
    experts = model.sizes["llm"].experts
    if (experts or 1) % layout.ep_size:
        found = f"does not divide the {experts} experts" if experts else "needs experts to share"
        yield f"ep_size {layout.ep_size} {found}"


def _nearest(layout: Layout, model: Model, widths: Widths) -> Layout:
    changes: dict[str, Any] = {
        f"{tower}_pp_layers": _nearest_stages(layout, model, tower)
        for tower in TITLES
        if any(_layer_problems(layout, model, tower))
    }
    towers = sorted(model.sizes, key=lambda tower: tower != "llm")
    options = [_divisors(widths.get(t, {}), tp_of(layout, t))[:8] for t in towers]
    options = [sizes if 1 in sizes else [*sizes, 1] for sizes in options]
    sizes = next(s for s in product(*options) if all(max(s) % size == 0 for size in s))
    for tower, size in zip(towers, sizes, strict=True):
        if size != sizes[0] or getattr(layout, tp_key(tower)):
            changes[tp_key(tower)] = size
    changes["ep_size"] = _divisors({model.sizes["llm"].experts or 1: ""}, layout.ep_size)[0]
    return replace(layout, **changes)


def _divisors(numbers: Mapping[int, str], wanted: int) -> list[int]:
    """Return the common divisors, the nearest first. Of two as near, the smaller is safer."""
    common = math.gcd(*numbers) or wanted
    divisors = [size for size in range(1, min(common, 2 * wanted) + 1) if common % size == 0]
    return sorted(divisors, key=lambda size: abs(size - wanted))


def _nearest_stages(layout: Layout, model: Model, tower: TowerKey) -> Stages | None:
    """Scale a list to the right sum, keeping its empty stages empty."""
    if tower not in model.sizes:
        return None
    stage_count, total = layout.stage_count, model.sizes[tower].layers
    wanted = (layout.layer_counts(tower) + [0] * stage_count)[:stage_count]
    wanted = wanted if any(wanted) else [1, *wanted[1:]]
    counts, lost = map(list, zip(*(divmod(n * total, sum(wanted)) for n in wanted), strict=True))
    for stage in sorted(range(stage_count), key=lambda stage: -lost[stage])[: total - sum(counts)]:
        counts[stage] += 1
    rows = range(0, stage_count, layout.pp_size)
    return tuple(tuple(counts[start : start + layout.pp_size]) for start in rows)
