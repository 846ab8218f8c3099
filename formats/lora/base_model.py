"""Where an adapter's names lie in its base model, and which of the base's weights are shared."""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.text import counted, examples
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import TIED, Config, Values, sections
from ...loaders.tensors.lazy import LazyTensor
from .peft import CONFIG_FILE, PeftAdapter

HEAD = "lm_head.weight"
EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "shared", "embeddings", "tok_embeddings")
# Levels that transformers' versions and task classes add, drop or reorder around the same layers.
WRAPPERS = ("language_model", "text_model", "vision_model", "transformer")
LANGUAGE_MODELS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_TOKENS = re.compile(r"tokenizer\.(json|model)|vocab\.(json|txt)|merges\.txt|spiece\.model")
_TEMPLATES = re.compile(
    r"(tokenizer_config|special_tokens_map|added_tokens|\w*processor_config|chat_template)\.\w+"
)


class BaseNames:
    """Finds the tensor that a name meant in the model class that the adapter was trained with."""

    def __init__(self, base: Checkpoint) -> None:
        self._base = base
        self._wrappers = {*WRAPPERS, str(base.config.get("model_type")).removeprefix("xlm-")}
        self._by_core: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in base:
            self._by_core[self._core(name)].append(name)

    def find(self, name: str) -> list[str]:
        """Return the candidates. Wrappers may come or go, but `text_model` is no `vision_model`."""
        if name in self._base:
            return [name]
        own = _levels(name)
        candidates = self._by_core.get(self._core(name), [])
        return [other for other in candidates if own <= _levels(other) or own >= _levels(other)]

    def _core(self, name: str) -> tuple[str, ...]:
        return tuple(n for n in name.split(".") if n != "model" and n not in self._wrappers)


@dataclass(frozen=True)
class Vocabulary:
    """The weights that have a row for each token, and the config and files that go with them."""

    base: Checkpoint
    embeddings: tuple[str, ...]
    head: str | None
    """A base that ties it to the embedding need not hold it."""
    is_tied: bool

    @classmethod
    def of(cls, base: Checkpoint, adapter: PeftAdapter) -> Vocabulary:
        endings = tuple(f".{module}.weight" for module in EMBEDDINGS)
        named = [name for name in base if f".{name}".endswith(endings)]
        config = Config(base.config, base.path)
        size = (config.tower("llm").count("vocab_size"),)
        embeddings = [name for name in named if base.info(name).shape[:1] == size] or named
        head = _head_of(base, adapter)
        is_tied = head not in base if config.says_tied is None else config.says_tied
        return cls(base, tuple(embeddings), head, bool(is_tied and head and embeddings))

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.embeddings, self.head) if self.head else self.embeddings

    def sharing(self, name: str) -> tuple[str, ...]:
        """Return every name under which the base has this tensor."""
        return self.names if self.is_tied and name in self.names else (name,)

    def with_head(self, tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
        """Give a tied head a name of its own, so that an adapter can reach it."""
        if not self.is_tied:
            return dict(tensors)
        return {**tensors, **dict.fromkeys(self.names, tensors[self.embeddings[0]])}

    def settled(
        self, tensors: Mapping[str, LazyTensor], adapter: PeftAdapter
    ) -> tuple[Checkpoint, list[str]]:
        """Return the base with these tensors, a config and a tokenizer that agree, and notes."""
        config, notes = self.base.config, []
        held = {name: tensors[name] for name in self.names if name in tensors}
        sizes = {name: tensor.info.shape[0] for name, tensor in held.items()}
        if any(size != self.base.info(n).shape[0] for n, size in sizes.items() if n in self.base):
            size, *others = set(sizes.values())
            if others:
                found = examples([f"{size:,} in {name}" for name, size in sizes.items()])
                raise adapter.error(
                    f"it resizes only a part of the vocabulary ({found}).",
                    "Save it with the embedding and the head in modules_to_save.",
                )
            config = _with_setting(config, "vocab_size", size)
            notes.append(f"The vocabulary now has {counted(size, 'token')}.")
        if self.is_tied and len(set(map(id, held.values()))) == 1:
            tensors = {n: t for n, t in tensors.items() if n != self.head or n in self.base}
        elif self.is_tied:
            has_encoder = Config(config, self.base.path).flag("is_encoder_decoder")
            if has_encoder or len(self.embeddings) > 1:
                raise adapter.error(
                    f"it trains one of {examples(self.names)} alone, and this model cannot hold "
                    "them apart.",
                    "Use the adapter unmerged.",
                )
            config = _with_setting(config, TIED, False)
            notes.append("The output head is no longer tied: the adapter has its own for each.")
        elif "MaskedLM" in str(config.get("architectures")) and any(
            tensors[name] is not self.base.tensors[name] for name in self.embeddings
        ):
            notes.append("A masked-token head that is tied to the embedding changes with it.")
        kept, taken = _side_files(self.base, adapter)
        if taken:
            notes.append(f"From the adapter's folder: {examples([f.name for f in taken], 5)}.")
        return replace(self.base, tensors=tensors, config=config, side_files=kept + taken), notes


def _levels(name: str) -> set[str]:
    return set(name.split(".")) - {"model"}


def _head_of(base: Checkpoint, adapter: PeftAdapter) -> str | None:
    if stored := [name for name in base if f".{name}".endswith(f".{HEAD}")]:
        return stored[0]
    # A base may have been saved without any head, and trained with one.
    classes = base.config.get("architectures"), adapter.config.get("auto_mapping")
    is_causal = adapter.config.get("task_type") == "CAUSAL_LM"
    if not (is_causal or any(kind in str(classes) for kind in LANGUAGE_MODELS)):
        return None
    is_nested = any(name.startswith("language_model.model.") for name in base)
    return f"language_model.{HEAD}" if is_nested else HEAD


def _with_setting(config: Values, key: str, value: object) -> Values:
    """Set it at every level: versions of transformers differ in where they look."""
    changed = copy.deepcopy(config)
    for section in sections(changed, "llm"):
        section[key] = value
    return changed


def _side_files(
    base: Checkpoint, adapter: PeftAdapter
) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """A tokenizer or chat template that was saved with the adapter is the one that it knows."""
    beside = adapter.checkpoint.side_files
    taken = tuple(f for f in beside if _TOKENS.fullmatch(f.name) or _TEMPLATES.fullmatch(f.name))
    stale = {CONFIG_FILE, *(file.name for file in taken)}
    if any(map(_TOKENS.fullmatch, stale)):
        stale.add("tokenizer.json")  # it would be preferred to the adapter's tokens
    return tuple(file for file in base.side_files if file.name not in stale), taken
