"""What PEFT's config says of an adapter: each layer's scale, and whether it can be applied."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...core.errors import CheckpointError
from ...core.patterns import match_all
from ...core.text import printable, quoted
from ...core.values import as_truth
from ...loaders.config import Config
from ...loaders.containers.folders import PEFT_PREFIX
from ...loaders.reading.source import RefusedError, reading
from .adapter import LOKR, Adapter, Update

CONFIG_FILE = "adapter_config.json"
DEFAULT_RANK = DEFAULT_ALPHA = 8  # PEFT's, for a config that leaves them out
UNMERGEABLE = {
    "alora_invocation_tokens": "an activated LoRA, which applies to only some tokens",
    "arrow_config": "an Arrow adapter, which routes between several LoRAs",
    "kasa_config": "a KaSA adapter, which was trained on a truncated base",
    "layer_replication": "an adapter that repeats the base's layers",
    "use_bdlora": "a block-diagonal LoRA",
    "use_qalora": "a QA-LoRA, which pools its inputs",
}
CHANGES_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")


@dataclass(frozen=True)
class Scales:
    config: Config
    modules: Collection[str]
    path: Path
    """The adapter's, for errors."""

    def of(self, module: str, rank: int | None) -> tuple[float, float]:
        """Return a module's alpha, and what it is divided by. `rank` is the stored one."""
        configured = self._setting(module, "rank_pattern", DEFAULT_RANK, "r")
        if configured != (rank or configured) or configured <= 0:
            is_file = self.config.path.name == CONFIG_FILE
            raise CheckpointError(
                self.path,
                f"{quoted(module)} has rank {rank}, but "
                f"{CONFIG_FILE if is_file else 'its header'} says {configured}.",
                "Use the config that was saved with these weights.",
            )
        alpha = self._setting(module, "alpha_pattern", DEFAULT_ALPHA, "lora_alpha", "alpha")
        return alpha, math.sqrt(configured) if self.config.flag("use_rslora") else configured

    def _setting(self, module: str, patterns_key: str, default: int, *keys: str) -> float:
        own, config = self._own_patterns[patterns_key].get(module), self.config
        value = config.number(*keys) if own is None else config.group(patterns_key).number(own)
        return default if value is None else value

    @cached_property
    def _own_patterns(self) -> dict[str, dict[str, str]]:
        """For each table of patterns, the entry that each module takes."""
        config = self.config
        return {
            key: match_all(config.group(key).values, self.modules, "end", config.path).first
            for key in ("rank_pattern", "alpha_pattern")
        }


def with_scales(adapter: Adapter, configs: Mapping[str, Config]) -> Adapter:
    """Give updates without an alpha that of a config, by what their layers' names start with."""
    updates, notes = list(adapter.updates), []
    for start, config in configs.items():
        modules = {
            index: update.layer.removeprefix(start)
            for index, update in enumerate(updates)
            if update.layer.startswith(start) and _awaits_alpha(update)
        }
        scales = Scales(config, set(modules.values()), adapter.checkpoint.path)
        for index, module in modules.items():
            alpha, divisor = scales.of(module, updates[index].rank)
            updates[index] = replace(updates[index], alpha=alpha, divisor=divisor)
    if any(isinstance(u.alpha, int | float) and u.alpha != u.divisor for u in updates):
        source = CONFIG_FILE if adapter.config.values else "the config in its header"
        notes.append(f"Its alpha comes from {source}, which ComfyUI's own loader does not read.")
    is_pefts = any(name.startswith(PEFT_PREFIX) for name in adapter.checkpoint)
    if is_pefts and any(update.rank and update.alpha is None for update in updates):
        notes.append(f"It has no alpha and no {CONFIG_FILE}, so its scale is taken to be 1.")
    return replace(adapter, updates=tuple(updates), notes=(*adapter.notes, *notes))


def refuse_other_types(config: Config, *supported: str) -> None:
    if (kind := config.text("peft_type") or "LORA").upper() not in supported:
        raise RefusedError(
            f"this is a {printable(kind)} adapter, which is not supported.", "Use PEFT for it."
        )
    if config.get("target_parameters"):
        raise RefusedError(
            "it has target_parameters (a LoRA on fused experts), which is not supported.",
            "Use PEFT for it.",
        )


def refuse_unmergeable(adapter: Adapter) -> None:
    """Refuse an adapter that is not a change to the weights of the base as it was released."""
    config = adapter.config
    with reading(adapter.checkpoint.path):
        refuse_other_types(config, "LORA", "LOHA", "LOKR")
    for key, kind in UNMERGEABLE.items():
        if config.get(key) and as_truth(config.get(key)) is not False:
            raise adapter.error(
                f"this is {kind} ({key}). Merging it is not supported.", "Use PEFT."
            )
    start = str(config.get("init_lora_weights"))
    if start.lower().startswith(CHANGES_THE_BASE):
        raise adapter.error(
            f"it was trained on a base that {quoted(start)} had changed.",
            "Save it again with PEFT's path_initial_model_for_weight_conversion, or give that "
            f"changed base and set init_lora_weights to true in {CONFIG_FILE}.",
        )


def _awaits_alpha(update: Update) -> bool:
    """Unlike LyCORIS, PEFT also scales a LoKr that has no rank."""
    return update.alpha is None and (update.rank is not None or update.kind == LOKR)
