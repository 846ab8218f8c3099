"""LoRA adapters as PEFT saves them: `adapter_config.json` beside `adapter_model.safetensors`.

Every name is `base_model.model.`, a module's name in the base model, and one of these endings:

    lora_A.weight            [rank, in, *kernel]    the module's weight gains scale × B·A
    lora_B.weight            [out, rank, *ones]
    lora_embedding_A, _B     [rank, tokens], [width, rank]; the weight gains the transpose
    lora_B.bias              [out]; the module's bias gains scale × this
    lora_magnitude_vector    [out]; DoRA's length for each output's row
    token_adapter.trainable_tokens_delta    new rows for the tokens that the config lists

Any other tensor replaces the base model's: a module that was trained whole, a bias, or a resized
embedding. Single files from diffusers and many trainers have these endings too. No torch.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...core.errors import CheckpointError
from ...core.text import quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config
from ...loaders.containers.folders import with_config
from ...loaders.opening import open_checkpoint
from ...loaders.reading.json_files import read_object
from ...loaders.reading.source import RefusedError, reading
from .adapter import LORA, Dialect
from .peft_config import CONFIG_FILE as CONFIG_FILE
from .peft_config import Scales, refuse_other_types

WEIGHTS_FILES = ("adapter_model.safetensors", "adapter_model.bin")


# A state dict that did not go through `save_pretrained` has the adapter's own name in it too.
_ENDINGS = {
    "a": r"\.lora_(?:A(?:(?:\.[^.]+)?\.weight)?|embedding_A(?:\.[^.]+)?)",
    "b": r"\.lora_(?:B(?:(?:\.[^.]+)?\.weight)?|embedding_B(?:\.[^.]+)?)",
    "bias": r"\.lora_B(?:\.[^.]+)?\.bias",
    "magnitude": r"\.lora_magnitude_vector(?:\.[^.]+)?(?:\.weight)?",
    "tokens": r"\.token_adapter\.trainable_tokens_delta(?:\.[^.]+)?",
}
DIALECT = Dialect(
    "PEFT",
    {
        _ENDINGS["a"]: (LORA, "down"),
        _ENDINGS["b"]: (LORA, "up"),
        _ENDINGS["bias"]: (LORA, "bias"),
        _ENDINGS["magnitude"]: ("", "magnitude"),
    },
)
_ROLES = {role: re.compile(f"(.+){ending}") for role, ending in _ENDINGS.items()}
_WRAPPERS = re.compile(
    r"(?<![^.])(?:base_model\.model|base_layer|_orig_mod|_(?:fsdp|checkpoint)_wrapped_module"
    r"|token_adapter(?=\.base_layer)|modules_to_save(?:\.[^.]+(?=\.))?)\."
)
_OTHER_TRAINERS = re.compile(r"lora[._](down|up)\b|\.(lokr|hada)_|^lora_(unet|te)")
_SINGLE_FILE = re.compile(r"(unet|transformer|diffusion_model|text_encoder\w*)\.|.*\.alpha$")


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
class PeftAdapter:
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
                "Put that file in the same folder. A diffusion model's LoRA that needs none can "
                "be merged under another file name.",
            )
        rank = self.checkpoint.info(self.layers[module].a).shape[0]
        alpha, divisor = self._scales.of(module, rank)
        return alpha / divisor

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

    @cached_property
    def _scales(self) -> Scales:
        return Scales(self.config, self.layers, self.checkpoint.path)

    def _bad_config(self, what: str) -> CheckpointError:
        return self.error(f"its {CONFIG_FILE} has no valid {what}.", "Save the adapter again.")


def is_adapter(checkpoint: Checkpoint) -> bool:
    """Tell whether a checkpoint has LoRA tensors under PEFT's names."""
    return any(_ROLES["a"].fullmatch(name) for name in checkpoint if ".lora_" in name)


def open_adapter(path: str | os.PathLike[str]) -> PeftAdapter:
    return read_adapter(open_weights(path))


def open_weights(path: str | os.PathLike[str]) -> Checkpoint:
    """Open a PEFT folder, its config or any weights file, also with a whole model beside it."""
    path = Path(path)
    folder = path.parent if path.name == CONFIG_FILE else path
    files = [folder / name for name in WEIGHTS_FILES if os.path.isfile(folder / name)]  # noqa: PTH113
    return open_checkpoint(files[0] if files else folder)


def read_adapter(checkpoint: Checkpoint) -> PeftAdapter:
    """Account for every tensor of an opened adapter, or raise CheckpointError."""
    with reading(checkpoint.path):
        checkpoint, config = with_adapter_config(checkpoint)
        refuse_other_types(config, "LORA")
        return _adapter(checkpoint, config)


def unwrapped(stored: str) -> str:
    """Take the levels that PEFT and torch add out of a name."""
    return _WRAPPERS.sub("", stored)


def has_own_file_name(checkpoint: Checkpoint) -> bool:
    return any(file.name in WEIGHTS_FILES for file in checkpoint.files)


def owns_config(checkpoint: Checkpoint, dialects: Collection[str]) -> bool:
    """A config in a folder full of downloads belongs only to what PEFT itself saved."""
    if has_own_file_name(checkpoint) or checkpoint.path.is_dir():
        return True
    return list(dialects) == [DIALECT.name] and not any(map(_SINGLE_FILE.match, checkpoint))


def _adapter(checkpoint: Checkpoint, config: Config) -> PeftAdapter:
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
    return PeftAdapter(checkpoint, config, layers, tokens, replacements, tuple(frozen))


def with_adapter_config(checkpoint: Checkpoint) -> tuple[Checkpoint, Config]:
    folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
    path = folder / CONFIG_FILE
    if not path.is_file():
        return checkpoint, Config({})
    config = Config(read_object(path), path)
    checkpoint = with_config(checkpoint, folder)  # for the tokenizer beside it
    return replace(checkpoint, files=(*checkpoint.files, path)), config


def _meaning(stored: str) -> tuple[str, str]:
    """Return a module and the tensor's role in it, or a tensor of the base and no role."""
    name = unwrapped(stored)
    for role, pattern in _ROLES.items():
        if found := pattern.fullmatch(name):
            return found[1], role
    if _OTHER_TRAINERS.search(name):
        raise RefusedError(
            f"{quoted(stored)} is kohya's or LyCORIS's kind of name, not PEFT's.",
            "Give a LoRA that PEFT saved.",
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
