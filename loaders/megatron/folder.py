"""Open a training folder as the Hugging Face checkpoint that its files add up to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core.errors import CheckpointError, Option
from ...core.layout import Layout
from ...core.text import counted, examples
from ..checkpoint import Checkpoint
from ..config import Values
from ..containers.dcp import open_dcp
from ..containers.files import open_file
from ..containers.folders import PEFT_PREFIX, with_config
from ..containers.training_folders import (
    MANIFEST,
    MEGATRON_FILES,
    RELEASE,
    TRACKER,
    UNTRAINED,
    TrainingFolder,
    is_dcp_file,
)
from ..tensors.lazy import LazyTensor
from ..tensors.views import one_of, unstack
from .experts import Tensors
from .fitting import fit
from .merging import Merger
from .model import Model, adapter_model, with_overrides
from .names import Naming, parse_megatron
from .origin import UNFUSED, Origin
from .placement import Placement
from .rank_files import (
    EXTRA_STATE,
    GIVE_LAYOUT,
    RankFile,
    Ranks,
    by_slot,
    check_files,
    check_same,
    open_rank_files,
    shown_layout,
)
from .weights import OWN_HEAD, STORED_HEAD, Weights, head_widths, is_untrained

# Megatron's own DCP format stacks a tensor of every layer, and of every expert.
_STACKED = (
    (re.compile(r"(?<=\.layers\.)(?=[a-z])"), "{}."),
    (re.compile(r"(?<=\.experts\.)experts\."), "local_experts.{}."),
)
_MEGATRON_NAME = re.compile(r"\.self_attention\.linear_(qkv|proj)\.|^text_decoder\.decoder\.")


@dataclass(frozen=True)
class Hints:
    """What the user says of a training folder. It comes before what the folder says."""

    layout: Layout | None = None
    original: Checkpoint | None = None
    """The config and side files of the model that training started from."""
    naming: Naming | None = None
    untrained: Tensors = field(default_factory=dict)
    overrides: Mapping[str, int] = field(default_factory=dict)
    unfused: bool = False
    first_copy: bool = False


def open_training_folder(
    folder: TrainingFolder, section: str | None = None, hints: Hints | None = None
) -> Checkpoint:
    """Return the whole model, lazily. Copies are compared when they are read."""
    hints, origin = hints or Hints(), Origin.read(folder.root / MANIFEST)
    if folder.is_dcp:
        stored = _with_surroundings(open_dcp(folder.iteration, section), folder, hints)
        is_megatron = origin.naming or has_megatron_names(stored)
        if not is_megatron or not (stored.config or origin.base_config):
            return stored
        files = {"mp_rank_00": RankFile(folder.iteration, [_unstacked(stored.tensors)])}
        hints = replace(hints, layout=Layout())
    elif section:
        raise CheckpointError(
            folder.root, "rank files open as one model.", "Leave the section out."
        )
    else:
        files = open_rank_files(folder.iteration)
        stored = _with_surroundings(_summary(folder, list(files.values())), folder, hints)
    weights, layout = _merge(folder, stored.config, files, origin, hints)
    if (folder.root / UNTRAINED).is_file():
        untrained = open_file(folder.root / UNTRAINED)
        weights = replace(weights, untrained=untrained.tensors)
        stored = replace(stored, files=(*stored.files, *untrained.files))
    _check_untrained(weights, origin)
    weights, notes = _as_in_hugging_face(weights, compare=not hints.first_copy)
    tensors = {origin.stored_names.get(name, name): t for name, t in weights.to_hf().items()}
    if absent := [tower.title for tower in weights.model.towers if tower not in weights.towers]:
        notes += [] if weights.is_adapter else [f"The files lack {' and '.join(absent)}."]
    if not folder.is_dcp:
        form = f", with {UNFUSED}" if weights.model.unfused and not weights.is_adapter else ""
        notes.insert(0, f"Merged {folder.iteration.name}: {layout}{form}.")
    return replace(stored, tensors=tensors).noting(*notes)


def has_megatron_names(names: Iterable[str]) -> bool:
    return any(map(_MEGATRON_NAME.search, names))


def _summary(folder: TrainingFolder, files: Sequence[RankFile]) -> Checkpoint:
    others = dict.fromkeys(name for file in files for name in file.left_out)
    return Checkpoint(
        folder.root,
        f"Megatron in {counted(len(files), 'rank file')}",
        {},
        files=tuple(file.path for file in files),
        notes=(f"Other sections, not read: {examples(others)}.",) if others else (),
        pickle_classes=tuple(sorted({name for file in files for name in file.classes})),
    )


def _with_surroundings(stored: Checkpoint, folder: TrainingFolder, hints: Hints) -> Checkpoint:
    stored = with_config(replace(stored, path=folder.root), folder.root)
    ours = [path for path in stored.side_files if path.name in (TRACKER, MANIFEST)]
    side = {path.name: path for path in stored.side_files if not _is_of_training(path)}
    config, files = stored.config, (*stored.files, *ours)
    if (original := hints.original) is not None:
        side.update((path.name, path) for path in original.side_files)
        config, files = original.config, (*files, *original.files)
    config = with_overrides(config, hints.overrides)
    return replace(stored, config=config, files=files, side_files=tuple(side.values()))


def _is_of_training(path: Path) -> bool:
    return path.name in (TRACKER, MANIFEST, *MEGATRON_FILES) or is_dcp_file(path)


def _unstacked(tensors: Tensors) -> dict[str, LazyTensor]:
    result = {name: tensor for name, tensor in tensors.items() if not EXTRA_STATE.search(name)}
    for pattern, numbered in _STACKED:
        for name in [name for name, t in result.items() if pattern.search(name) and t.info.shape]:
            for number, entry in enumerate(unstack(result.pop(name))):
                result[pattern.sub(numbered.format(number), name, count=1)] = entry
    return result


def _merge(
    folder: TrainingFolder,
    config: Values,
    files: Mapping[str, RankFile],
    origin: Origin,
    hints: Hints,
) -> tuple[Weights, Layout]:
    names = {name for file in files.values() for chunk in file.chunks for name in chunk}
    is_adapter = any(".lora_" in name for name in names)
    # A run may have saved into the folder that it started from, in another layout.
    is_ours = folder.iteration.name == RELEASE or is_adapter
    layout = hints.layout or (origin.layout if is_ours else None)
    if is_adapter:
        model = _adapter_model(folder.root, config or origin.base_config, layout, names)
    else:
        model = Model.of(config, folder.root)
        unfused = replace(model, unfused=True)
        is_unfused = _known(unfused, names) > _known(model, names)
        model = unfused if is_unfused or hints.unfused or (is_ours and origin.unfused) else model
    chunks: Ranks = {
        name: [by_slot(model, file.path, chunk) for chunk in file.chunks]
        for name, file in files.items()
    }
    present = {slot.tower.key for rank in chunks.values() for chunk in rank for slot in chunk}
    if layout is not None:
        layout = fit(layout, model, head_widths(model, present))
        check_files(folder.iteration, layout, chunks)
    if layout is None or not is_adapter:
        shown = shown_layout(folder.iteration, model, chunks, layout)
        check_same(folder.iteration, model, layout or shown, shown, present)
        layout = layout or fit(shown, model, head_widths(model, present))
    merger = Merger(folder.iteration, Placement(model, layout), compare=not hints.first_copy)
    naming = origin.naming or hints.naming or Naming()
    if is_adapter and origin.naming is None:
        naming = replace(naming, prefix=naming.prefix or PEFT_PREFIX)
    weights = Weights(model, naming, merger.merge(chunks), {} if is_adapter else hints.untrained)
    weights.check_complete()
    return weights, layout


def _known(model: Model, names: Iterable[str]) -> int:
    """Count the names that a model has. Only a multimodal one puts its decoder under a prefix."""
    is_multimodal = len(model.towers) > 1
    known = [name for name in names if parse_megatron(model, name)]
    return len(known) + any(("text_decoder." in name) == is_multimodal for name in known)


def _adapter_model(path: Path, config: Values, layout: Layout | None, names: set[str]) -> Model:
    model = adapter_model(path, config, layout or Layout(), lambda model: _known(model, names))
    if layout is None:
        raise model.error(
            "a LoRA's files do not show their layout.",
            f"Save the layout in this folder as {MANIFEST}.",
            GIVE_LAYOUT,
        )
    return model


def _check_untrained(weights: Weights, origin: Origin) -> None:
    """Refuse a folder that was copied without the tensors that lie beside its rank files."""
    model = weights.model
    lost = [n for n in origin.shards if is_untrained(model, n) and n not in weights.untrained]
    if lost and model.decoder in weights.towers:
        raise model.error(
            f"it lacks {examples(lost)}, which were kept in {UNTRAINED}.",
            "Copy that file here.",
            Option("config", "Or give the original model's folder with {}."),
        )


def _as_in_hugging_face(weights: Weights, *, compare: bool) -> tuple[Weights, list[str]]:
    """Take off the vocabulary's padding, and a tied head."""
    model, naming, notes = weights.model, weights.naming, []
    listed, rows = model.settings("llm").count("vocab_size"), weights.vocabulary
    # Training may have put new tokens in the padding, and then the config has more.
    tokens = max(naming.vocabulary, listed or 0)
    if 0 < tokens < rows:
        notes.append(
            f"Cut the vocabulary's padding off, from {rows:,} to {tokens:,} tokens. If training "
            "added tokens, raise vocab_size in the config and merge again."
        )
        weights = weights.with_vocabulary(tokens)
    elif 0 < rows < tokens and not weights.is_adapter:
        notes.append(f"Warning: the config has {tokens:,} tokens, and the weights only {rows:,}.")
    if weights.is_adapter or weights.embedding not in weights.slots:
        return weights, notes
    (embedding,), heads = weights.slots[weights.embedding], weights.slots.get(weights.head, ())
    is_remembered = naming.head and not model.needs_head  # a run may have untied it since
    says_tied = naming.head != OWN_HEAD if is_remembered else model.says_tied
    if not heads and says_tied is False:
        raise model.error(
            "it has no output_layer, but by the config the head is not tied to the embedding.",
            "Set tie_word_embeddings to true there.",
        )
    if heads and not says_tied:
        return weights, notes
    differ = model.error(
        "by the config the head is tied to the embedding, but output_layer differs from it.",
        "Set tie_word_embeddings to false there.",
        Option("first_copy", "Or keep only the embedding with {}."),
    )
    if heads and compare:
        if heads[0].info != embedding.info:
            raise differ
        embedding = one_of([embedding, *heads], lambda _: differ)
    slots = {**weights.without_head().slots, weights.embedding: [embedding]}
    if naming.head == STORED_HEAD:
        slots[weights.head] = [embedding]
    return replace(weights, slots=slots), notes
