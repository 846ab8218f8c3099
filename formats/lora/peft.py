"""LoRA adapters as PEFT saves them: `adapter_config.json` beside `adapter_model.safetensors`.

Every name is `base_model.model.`, a module's name in the base model, and one of these endings:

    lora_A.weight            [rank, in, *kernel]    the module's weight gains scale × B·A
    lora_B.weight            [out, rank, *ones]
    lora_embedding_A, _B     [rank, tokens], [width, rank]; the weight gains the transpose
    lora_B.bias              [out]; the module's bias gains scale × this
    lora_magnitude_vector    [out]; DoRA's length for each output's row
    token_adapter.trainable_tokens_delta    new rows for the tokens that the config lists

Any other tensor replaces the base model's: a module that was trained whole, a bias, or a resized
embedding. No torch.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...core.errors import CheckpointError
from ...core.patterns import match_all
from ...core.text import printable, quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config
from ...loaders.containers.folders import with_config
from ...loaders.opening import open_checkpoint
from ...loaders.reading.json_files import read_object
from ...loaders.reading.source import RefusedError, reading

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILES = ("adapter_model.safetensors", "adapter_model.bin")
DEFAULT_RANK = DEFAULT_ALPHA = 8  # PEFT's, for a config that leaves them out

# A state dict that did not go through `save_pretrained` has the adapter's own name in it too.
_ROLES = {
    role: re.compile(rf"(.+)\.{ending}")
    for role, ending in {
        "a": r"lora_(?:A(?:\.[^.]+)?\.weight|embedding_A(?:\.[^.]+)?)",
        "b": r"lora_(?:B(?:\.[^.]+)?\.weight|embedding_B(?:\.[^.]+)?)",
        "bias": r"lora_B(?:\.[^.]+)?\.bias",
        "magnitude": r"lora_magnitude_vector(?:\.[^.]+)?(?:\.weight)?",
        "tokens": r"token_adapter\.trainable_tokens_delta(?:\.[^.]+)?",
    }.items()
}
_WRAPPERS = re.compile(
    r"(?<![^.])(?:base_model\.model|base_layer|_orig_mod|_(?:fsdp|checkpoint)_wrapped_module"
    r"|token_adapter(?=\.base_layer)|modules_to_save(?:\.[^.]+(?=\.))?)\."
)
_OTHER_TRAINERS = re.compile(r"lora[._](down|up)\b|\.(lokr|hada)_|^lora_(unet|te)")
_USE_COMFYUI = "For a diffusion model's single-file LoRA, use ComfyUI's Load LoRA node."


@dataclass(frozen=True)
class LoraLayer:
    """The stored names of one module's update."""

    a: str
    b: str
    bias: str | None = None
    magnitude: str | None = None

    @property
    def is_embedding(self) -> bool:
        return ".lora_embedding_A" in self.a


@dataclass(frozen=True)
class Adapter:
    """An adapter's tensors by what they do. Keys are the base model's names, values the stored."""

    checkpoint: Checkpoint
    config: Config
    """`adapter_config.json`, or empty where there is none."""
    layers: Mapping[str, LoraLayer]
    """By module."""
    token_rows: Mapping[str, str]
    """By embedding module."""
    replacements: Mapping[str, str]
    """By tensor."""
    frozen_copies: tuple[str, ...]
    """What PEFT can save beside a module that was trained whole: its original, or a repeat."""

    def scale(self, module: str) -> float:
        """Return what a module's B·A is multiplied by."""
        if not self.config.values:
            raise self.error(
                f"there is no {CONFIG_FILE} beside it, so its strength is unknown.",
                f"Put that file in the same folder. {_USE_COMFYUI}",
            )
        rank = self.checkpoint.info(self.layers[module].a).shape[0]
        configured = self._setting(module, "rank_pattern", "r", DEFAULT_RANK)
        if configured != rank:
            raise self.error(
                f"{quoted(module)} has rank {rank}, but {CONFIG_FILE} says {configured}.",
                "Use the config that was saved with these weights.",
            )
        alpha = self._setting(module, "alpha_pattern", "lora_alpha", DEFAULT_ALPHA)
        return alpha / (math.sqrt(rank) if self.config.flag("use_rslora") else rank)

    def token_indices(self, module: str) -> list[int]:
        """Return the rows of an embedding that `token_rows` replaces."""
        rows = self.config.get("trainable_token_indices")
        if isinstance(rows, dict):
            rows = next((listed for key, listed in rows.items() if module.endswith(key)), None)
        if not isinstance(rows, list) or any(type(row) is not int for row in rows):
            raise self._bad_config(f"trainable_token_indices for {quoted(module)}")
        return rows

    def is_trained_whole(self, name: str) -> bool:
        """Tell whether a replaced tensor belongs to one of the config's `modules_to_save`."""
        modules = self.config.get("modules_to_save")
        return isinstance(modules, list) and any(f"{module}." in name for module in modules)

    def error(self, problem: str, advice: str) -> CheckpointError:
        return CheckpointError(self.checkpoint.path, problem, advice)

    def _setting(self, module: str, patterns_key: str, key: str, default: int) -> float:
        own = self._own_patterns[patterns_key].get(module)
        value = (
            self.config.number(key) if own is None else self.config.group(patterns_key).number(own)
        )
        return default if value is None else value

    @cached_property
    def _own_patterns(self) -> dict[str, dict[str, str]]:
        """For each table of patterns, the entry that each module takes."""
        return {
            key: match_all(
                self.config.group(key).values, self.layers, "end", self.config.path
            ).first
            for key in ("rank_pattern", "alpha_pattern")
        }

    def _bad_config(self, what: str) -> CheckpointError:
        return self.error(f"its {CONFIG_FILE} has no valid {what}.", "Save the adapter again.")


def is_adapter(checkpoint: Checkpoint) -> bool:
    """Tell whether a checkpoint has LoRA tensors under PEFT's names."""
    return any(_ROLES["a"].fullmatch(name) for name in checkpoint if ".lora_" in name)


def open_adapter(path: str | os.PathLike[str]) -> Adapter:
    """Open a PEFT folder, its config or its weights file, also where a whole model is beside it."""
    path = Path(path)
    folder = path.parent if path.name == CONFIG_FILE else path
    files = [folder / name for name in WEIGHTS_FILES if os.path.isfile(folder / name)]  # noqa: PTH113
    return read_adapter(open_checkpoint(files[0] if files else folder))


def read_adapter(checkpoint: Checkpoint) -> Adapter:
    """Account for every tensor of an opened adapter, or raise CheckpointError."""
    with reading(checkpoint.path):
        return _adapter(*_with_adapter_config(checkpoint))


def _adapter(checkpoint: Checkpoint, config: Config) -> Adapter:
    parts: dict[str, dict[str, str]] = {}
    replacements: dict[str, str] = {}
    frozen = [
        name
        for name in checkpoint
        if ".original_module." in name
        or (".modules_to_save." in name and name.replace(".modules_to_save.", ".") in checkpoint)
    ]
    for name in checkpoint.without(set(frozen)):
        owner, role = _meaning(name)
        table, key = (parts.setdefault(owner, {}), role) if role else (replacements, owner)
        if table.setdefault(key, name) != name:
            raise RefusedError(
                f"it holds both {quoted(table[key])} and {quoted(name)}.",
                "Save one adapter with save_pretrained.",
            )
    tokens = {module: roles.pop("tokens") for module, roles in parts.items() if "tokens" in roles}
    layers = {module: _layer(checkpoint, module, roles) for module, roles in parts.items() if roles}
    if not layers:
        raise RefusedError(
            "it has no lora_A and lora_B tensors, so it is not a LoRA.",
            "Give the folder that PEFT's save_pretrained wrote.",
        )
    return Adapter(checkpoint, config, layers, tokens, replacements, tuple(frozen))


def _with_adapter_config(checkpoint: Checkpoint) -> tuple[Checkpoint, Config]:
    folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
    path = folder / CONFIG_FILE
    if not path.is_file():
        return checkpoint, Config({})
    config = Config(read_object(path), path)
    if (kind := config.text("peft_type") or "LORA").upper() != "LORA":
        raise RefusedError(
            f"this is a {printable(kind)} adapter, and only LoRA is supported.", "Use PEFT for it."
        )
    if config.get("target_parameters"):
        raise RefusedError(
            "it has target_parameters (a LoRA on fused experts), which is not supported.",
            "Use PEFT for it.",
        )
    checkpoint = with_config(checkpoint, folder)  # for the tokenizer beside it
    return replace(checkpoint, files=(*checkpoint.files, path)), config


def _meaning(stored: str) -> tuple[str, str]:
    """Return a module and the tensor's role in it, or a tensor of the base and no role."""
    name = _WRAPPERS.sub("", stored)
    for role, pattern in _ROLES.items():
        if found := pattern.fullmatch(name):
            return found[1], role
    if _OTHER_TRAINERS.search(name):
        raise RefusedError(
            f"{quoted(stored)} is kohya's or LyCORIS's kind of name, not PEFT's.", _USE_COMFYUI
        )
    if ".lora_" in name:
        raise RefusedError(
            f"{quoted(stored)} belongs to a variant of LoRA that is not supported.",
            "Use PEFT for it.",
        )
    return name, ""


def _layer(checkpoint: Checkpoint, module: str, roles: dict[str, str]) -> LoraLayer:
    if absent := [role for role in "ab" if role not in roles]:
        raise RefusedError(
            f"{quoted(module)} has no lora_{absent[0].upper()}.", "Download the adapter again."
        )
    a, b = (checkpoint.info(roles[role]).shape for role in "ab")
    if min(len(a), len(b)) < 2 or 0 in a + b:
        raise RefusedError(
            f"{quoted(module)} has a lora_A of shape {list(a)} and a lora_B of {list(b)}.",
            "Under DeepSpeed ZeRO-3 or FSDP, gather the weights before saving them.",
        )
    if math.prod(b[1:]) != a[0]:
        raise RefusedError(
            f"{quoted(module)} has a lora_A of shape {list(a)} and a lora_B of {list(b)}, whose "
            "ranks differ.",
            "Grouped convolutions, which are saved so, are not supported.",
        )
    return LoraLayer(**roles)
