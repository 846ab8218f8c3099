"""What a LoRA is, what it was made for and how to prompt it. No torch."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ...core.text import counted, examples, printable
from ...core.values import as_integer, as_number
from ...loaders.reading.file_system import DISK
from .adapter import LORA, Adapter, Update
from .families import family_of
from .paths import MODEL, layer_path

TOP_TAGS = 20
MAX_TRIGGER_CHARS = 2_000  # they go into a prompt, of which most encoders read less
TRIGGER_KEYS = ("modelspec.trigger_phrase", "trigger_words", "trigger_word", "instance_prompt")


@dataclass(frozen=True)
class LoraDescription:
    kinds: tuple[str, ...]
    """The commonest first."""
    dialects: tuple[str, ...]
    layers: int
    text_encoder_layers: int
    """Of `layers`."""
    ranks: tuple[int, ...]
    alphas: tuple[float, ...]
    base_model: str | None
    """As its metadata or config says, or else `looks_made_for`."""
    looks_made_for: str | None
    """By its layers' names and shapes."""
    trigger_words: tuple[str, ...]
    tags: tuple[tuple[str, int], ...]
    """The commonest in its training captions, with their counts."""
    notes: tuple[str, ...]

    @property
    def likely_base(self) -> str | None:
        """Layers alone do not tell a model from those that are built like it."""
        return self.looks_made_for and f"{self.looks_made_for} or a relative"

    @property
    def made_for(self) -> str | None:
        """Trainers write a default into the metadata, so both are shown."""
        if self.looks_made_for in (None, self.base_model):
            return self.base_model
        return f"{self.looks_made_for} (its metadata says {self.base_model})"

    def __str__(self) -> str:
        sizes = [
            f"{word} {_span(values)}"
            for word, values in (("rank", self.ranks), ("alpha", self.alphas))
            if values
        ]
        first = f"A {self.kinds[0] if self.kinds and self.kinds[0][0].isupper() else LORA}"
        first = first.replace("A OFT", "An OFT") + (f" of {' and '.join(sizes)}" if sizes else "")
        base = self.likely_base if self.base_model == self.looks_made_for else self.base_model
        lines = [f"{first} for {base or 'a model that it does not name'}."]
        if self.looks_made_for not in (None, self.base_model):
            lines.append(f"Its layers are like those of {self.looks_made_for}.")
        inside = self.text_encoder_layers and f", {self.text_encoder_layers:,} in text encoders"
        kinds = f" ({', '.join(self.kinds)})" if len(self.kinds) > 1 else ""
        lines.append(f"It changes {counted(self.layers, 'layer')}{kinds}{inside or ''}.")
        if self.trigger_words:
            lines.append(f"Trigger words: {examples(self.trigger_words, TOP_TAGS)}.")
        if self.tags:
            tags = ", ".join(f"{tag} ({count:,})" for tag, count in self.tags)
            lines.append(f"Top tags: {tags}.")
        return "\n".join((*lines, *self.notes))

    def to_json(self) -> dict[str, Any]:
        values = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        return values | {"tags": [{"tag": tag, "count": count} for tag, count in self.tags]}


def describe(adapter: Adapter) -> LoraDescription:
    """Of the tensors, only the alphas are read, and only from a local file."""
    metadata, updates = adapter.checkpoint.metadata, adapter.updates
    if adapter.checkpoint.file_system is DISK:
        alphas = {adapter.alpha(update) for update in updates}
    else:
        alphas = {u.alpha for u in updates if not isinstance(u.alpha, str)}
        alphas.add(as_number(metadata.get("ss_network_alpha")))
    paths = {update.layer: layer_path(update.layer) for update in updates}
    family = family_of(
        {paths[u.layer].path: u.shape for u in updates[::-1] if paths[u.layer].part == MODEL}
    )
    looks_made_for = family[1] if family else None
    folders = _tag_counts(metadata.get("ss_tag_frequency", ""))
    triggers, notes = _trigger_words(metadata, folders), adapter.notes
    if (length := sum(map(len, triggers))) > MAX_TRIGGER_CHARS:
        triggers, notes = (), (*notes, f"Its trigger words are left out: {length:,} characters.")
    return LoraDescription(
        kinds=tuple(kind for kind, _ in Counter(map(_kind, updates)).most_common()),
        dialects=adapter.dialects,
        layers=len(paths),
        text_encoder_layers=sum(path.part != MODEL for path in paths.values()),
        ranks=tuple(sorted({update.rank for update in updates if update.rank})),
        alphas=tuple(sorted(alpha for alpha in alphas if alpha is not None)),
        base_model=_stated_base(adapter) or looks_made_for,
        looks_made_for=looks_made_for,
        trigger_words=triggers,
        tags=_top_tags(folders),
        notes=(*notes, *by_reason("Cannot be used", adapter.unread)),
    )


def by_reason(start: str, reasons: Mapping[str, str]) -> list[str]:
    """Write a sentence for each reason, with some of the names that it holds for."""
    return [
        f"{start} ({why}): {examples([name for name in reasons if reasons[name] == why])}."
        for why in dict.fromkeys(reasons.values())
    ]


def _kind(update: Update) -> str:
    if "magnitude" not in update.parts:
        return update.kind
    return "DoRA" if update.kind == LORA else f"{update.kind} with DoRA"


def _span(values: tuple[float, ...]) -> str:
    return f"{values[0]:g}" + (f" to {values[-1]:g}" if len(values) > 1 else "")


def _stated_base(adapter: Adapter) -> str | None:
    metadata = adapter.checkpoint.metadata
    stated = (
        metadata.get("ss_base_model_version"),
        metadata.get("modelspec.architecture", "").partition("/")[0],
        adapter.config.get("base_model_name_or_path"),
    )
    names = (name for name in stated if isinstance(name, str) and name not in ("", "None"))
    return next(map(printable, names), None)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _tag_counts(text: str) -> dict[str, Counter[str]]:
    """kohya counts the tags for each folder of images, with the spaces that stood before them."""
    folders, counts = _parsed(text), {}
    for folder, tags in folders.items() if isinstance(folders, dict) else ():
        counts[folder] = Counter[str]()
        for tag, count in tags.items() if isinstance(tags, dict) else ():
            if tag.strip():
                counts[folder][tag.strip()] += as_integer(count) or 0
    return counts


def _top_tags(folders: Mapping[str, Counter[str]]) -> tuple[tuple[str, int], ...]:
    total = Counter[str]()
    for counts in folders.values():
        total.update(counts)
    return tuple((printable(tag), count) for tag, count in (+total).most_common(TOP_TAGS))


def _trigger_words(
    metadata: Mapping[str, str], folders: Mapping[str, Counter[str]]
) -> tuple[str, ...]:
    text = next(filter(None, map(metadata.get, TRIGGER_KEYS)), "")
    listed = _parsed(text)
    words: Iterable[object] = listed if isinstance(listed, list) else text.split(",")
    if not text:  # AI Toolkit writes its trigger as the one tag of a folder with the same name
        words = [name[2:] for name, tags in folders.items() if dict(tags) == {name[2:]: 1}]
    # JSON can spell half a character, which tokenizers refuse.
    whole = (w.encode(errors="ignore").decode().strip() for w in words if isinstance(w, str))
    return tuple(dict.fromkeys(filter(None, whole)))
