"""What transformers needs of a quantized folder, and what it is known not to load."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...core.text import examples

# A head that is tied to the embedding has no tensor, but readers must leave it alone too.
TIED_HEADS = (
    "lm_head",
    "lm_head.decoder",
    "cls.predictions.decoder",
    "vocab_projector",
    "proj_out",
)
TOWER = re.compile(
    r"(?:^|\.)(visual|vision_(?:tower|model|encoder)|audio_(?:tower|encoder)"
    r"|multi_modal_projector)\."
)
NUMBERED_EXPERT = re.compile(r"(.*\.experts)\.\d+\.")
_FROM_STACK_ON = re.compile(r"[^.]+\.\d+\..*")  # layers.0.mlp.up_proj


def ignore_patterns(kept: Collection[str], quantized: Collection[str]) -> list[str]:
    """List the plain modules for a config, each as a name or as `re:` and a pattern.

    transformers moves modules as it loads (`visual` becomes `model.visual`), and then goes by the
    new names. So a pattern for the end of each name is added, where it takes in nothing quantized.
    """
    quantized_ends = {_end_of(module) for module in quantized}
    quantized_towers = {tower[1] for module in quantized if (tower := TOWER.search(module))}
    patterns = [head for head in TIED_HEADS if head not in quantized]
    for module in kept:
        patterns.append(module)
        if (tower := TOWER.search(module)) and tower[1] not in quantized_towers:
            patterns.append(rf"re:(.*\.)?{tower[1]}\.")
        elif (end := _end_of(module)) not in quantized_ends:
            patterns.append(rf"re:(.*\.)?{re.escape(end)}$")
    return list(dict.fromkeys(patterns))


def loading_warnings(
    config: Mapping[str, Any], method: str, quantized: Collection[str], kept: Mapping[str, str]
) -> Iterator[str]:
    """Warn of sound results that transformers would load wrongly or not at all."""
    if "model_type" not in config:
        return
    if not method:
        yield "Only ComfyUI reads this format. transformers would silently ignore the scales."
        return
    plain_experts = {match[1] for name in kept if (match := NUMBERED_EXPERT.match(name))}
    if method == "fp8":
        plain_experts &= {match[1] for name in quantized if (match := NUMBERED_EXPERT.match(name))}
    if plain_experts:
        names = examples(sorted(plain_experts))
        yield f"transformers cannot load plain experts beside quantized layers: {names}."
    if method == "compressed-tensors" and str(config["model_type"]).startswith("llama4"):
        yield "transformers cannot load Llama 4's fused experts in this format."


def _end_of(module: str) -> str:
    inside = _FROM_STACK_ON.search(module)
    return inside[0] if inside else module.rpartition(".")[2]
