"""The model that a LoRA belongs to, which a PEFT folder does not describe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...core.layout import MAX_RANKS, Layout
from ..config import Values
from .families import FAMILIES
from .model import Model, Sizes
from .placement import flat, stages_of
from .rules import TITLES


def adapter_model(
    path: Path, config: Values, layout: Layout, known: Callable[[Model], int]
) -> Model:
    """Return the config's model, or else one with the layout's layers.

    Its family is the first that has the layout's towers and knows most of the tensors. A config
    with nothing but a `model_type` names the family.
    """
    if config.keys() - {"model_type"}:
        return replace(Model.of(config, path), unfused=True)
    counts = {tower: sum(flat(stages_of(layout, tower))) for tower in TITLES}
    named = [kind for kind in FAMILIES if kind == config.get("model_type")]
    models = []
    for kind in named or FAMILIES:
        sizes = {t.key: Sizes(counts[t.key] or MAX_RANKS) for t in FAMILIES[kind].towers}
        # Every expert rank holds the same copy of a LoRA that leaves the experts alone.
        sizes["llm"] = replace(sizes["llm"], experts=layout.ep_size)
        if named or all(tower in sizes for tower, count in counts.items() if count):
            models.append(Model(path, kind, {"model_type": kind}, sizes, unfused=True))
    return max(models, key=known)
