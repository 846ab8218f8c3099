"""From a Hugging Face checkpoint and a layout file's options to the weights that are cut."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from ...core.layout import Layout
from ...core.text import counted, escaped, examples
from ...formats.lora import peft
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import TIED, Config
from ...loaders.containers.folders import PEFT_PREFIX
from ...loaders.megatron.families import HEAD, PROJECTOR
from ...loaders.megatron.model import Model, adapter_model, with_decoder_of, with_overrides
from ...loaders.megatron.names import HfNames, best_spelling
from ...loaders.megatron.origin import UNFUSED, Origin
from ...loaders.megatron.weights import OWN_HEAD, STORED_HEAD, TIED_HEAD, Weights, missing_tensors
from ...loaders.opening import open_checkpoint
from ...loaders.tensors.views import are_equal
from .recipe import Recipe
from .sources import origin_of, overrides, plain

_LAYER_CHOICES = ("layers_to_transform", "exclude_modules")  # of PEFT's config


@dataclass(frozen=True)
class Prepared:
    source: Checkpoint
    """With the config, files and notes that the output is to have."""
    weights: Weights
    origin: Origin


def prepare(source: Checkpoint, recipe: Recipe, layout: Layout) -> Prepared:
    """Account for every tensor, or raise CheckpointError."""
    is_adapter = peft.is_adapter(source)
    job = _adapter(source, recipe, layout) if is_adapter else _model(source, recipe)
    if "save_vit_only" in recipe.switches:
        job = _vision_only(job)
    weights, notes = job.weights, []
    weights = replace(weights, naming=replace(weights.naming, vocabulary=weights.vocabulary))
    step = recipe.counts.get("make_vocab_size_divisible_by", 0) * layout.tp_size
    if step and (extra := -weights.vocabulary % step):
        weights = weights.with_vocabulary(weights.vocabulary + extra)
        notes.append(f"Padded the vocabulary with zeros to {weights.vocabulary:,} tokens.")
    if weights.untrained:
        kept = f"{counted(len(weights.untrained), 'tensor')} ({examples(weights.untrained, 2)})"
        notes.append(f"Megatron's model does not have {kept}. They are kept beside its files.")
    origin = replace(job.origin, naming=weights.naming, unfused=weights.model.unfused)
    return Prepared(job.source.noting(*notes), weights, origin)


def _model(source: Checkpoint, recipe: Recipe) -> Prepared:
    model = replace(Model.of(source.config, source.path), unfused=UNFUSED in recipe.switches)
    has_prefix = all(name.startswith(recipe.model_prefix) for name in source)
    weights = Weights.from_hf(model, source.tensors, recipe.model_prefix if has_prefix else "")
    origin = origin_of(source)  # its shards are out of date if a node has removed tensors
    job = Prepared(source, weights, origin if origin.shards.keys() <= source.keys() else Origin())
    if (folder := recipe.folder("llm_hf_dir")) is not None:
        job = _with_decoder(job, folder, recipe)
    if "save_vit_only" in recipe.switches:
        return job
    if absent := [tower.title for tower in model.towers if tower not in job.weights.towers]:
        raise model.error(
            f"it lacks {' and '.join(absent)}.",
            "Check that all of its files are there; for a vision tower alone, set save_vit_only.",
        )
    if "vit" in model.sizes and not _projector(job.weights):
        job = replace(job, source=job.source.noting("Warning: the model has no projector."))
    return _with_head_settled(job, is_forced=TIED in recipe.switches)


def _with_head_settled(job: Prepared, *, is_forced: bool) -> Prepared:
    """Find out whether the head is the embedding. If it is, it is not a tensor of its own."""
    weights, source = job.weights, job.source
    model, head = weights.model, weights.slots.get(weights.head)
    embedding = weights.slots.get(weights.embedding)
    if head is None:
        if model.needs_head:
            raise missing_tensors(model, [HfNames.of(model, weights.naming).name(weights.head)])
        kind = TIED_HEAD
    elif not model.says_tied or embedding is None:
        kind = OWN_HEAD
    elif are_equal(head[0], embedding[0]):
        kind = STORED_HEAD
    elif is_forced:
        kind = TIED_HEAD
        source = source.noting(f"Warning: {HEAD.hf} was left out, because the layout sets {TIED}.")
    else:
        kind = OWN_HEAD
        source = source.noting(f"Warning: the config sets {TIED}, but {HEAD.hf} differs. Kept it.")
    weights = weights if kind == OWN_HEAD else weights.without_head()
    return Prepared(source, replace(weights, naming=replace(weights.naming, head=kind)), job.origin)


def _with_decoder(job: Prepared, folder: Path, recipe: Recipe) -> Prepared:
    """Replace the language model by that of another folder."""
    second = plain(open_checkpoint(folder))
    second = replace(second, config=with_overrides(second.config, overrides(recipe)))
    first = job.weights.model
    theirs = Weights.from_hf(
        replace(Model.of(second.config, second.path), unfused=first.unfused), second.tensors
    )
    theirs.check_complete()
    config = with_decoder_of(first.config, second.config)
    sizes = {**first.sizes, "llm": theirs.model.sizes["llm"]}
    model = replace(first, config=config, sizes=sizes)
    rules = dict(zip(theirs.model.decoder.rules, model.decoder.rules, strict=True))
    slots = {slot: parts for slot, parts in job.weights.slots.items() if slot.tower.key != "llm"}
    for slot, parts in theirs.slots.items():
        if slot.tower.key == "llm":
            slots[slot._replace(tower=model.decoder, rule=rules[slot.rule])] = parts
    notes = [f"The language model is that of {escaped(folder)}."]
    kinds = [{(s.rule, s.leaf) for s in of} for of in (job.weights.slots, slots)]
    if {kind for kind in kinds[0] ^ kinds[1] if kind[0] is not HEAD}:
        notes.append(f"Warning: it has other modules than transformers builds for a {first.kind}.")
    widths = [Config(c).tower("llm").get("hidden_size") for c in (first.config, config)]
    if widths[0] != widths[1] and (projector := _projector(job.weights)):
        slots = {slot: parts for slot, parts in slots.items() if slot not in projector}
        notes.append(f"Left the projector out: it gives {widths[0]} values, not {widths[1]}.")
    source = replace(job.source, config=config, files=(*job.source.files, *second.files))
    return Prepared(source.noting(*notes), replace(job.weights, model=model, slots=slots), Origin())


def _projector(weights: Weights) -> set[object]:
    return {slot for slot in weights.slots if slot.rule.group == PROJECTOR}


def _vision_only(job: Prepared) -> Prepared:
    slots = {slot: parts for slot, parts in job.weights.slots.items() if slot.tower.key == "vit"}
    if not slots:
        raise job.weights.model.error("it has no vision tower to save.", "Remove save_vit_only.")
    source = job.source.noting("Only the vision tower and projector were saved.")
    return Prepared(source, replace(job.weights, slots=slots, untrained={}), job.origin)


def _adapter(source: Checkpoint, recipe: Recipe, layout: Layout) -> Prepared:
    adapter = peft.read_adapter(source)
    stored = {**adapter.replacements, **{name: name for name in adapter.token_rows.values()}}
    for module, layer in adapter.layers.items():
        matrix = "lora_embedding_{}" if layer.is_embedding else "lora_{}.weight"
        leaves = matrix.format("A"), matrix.format("B"), "lora_B.bias", "lora_magnitude_vector"
        names = zip(leaves, (layer.a, layer.b, layer.bias, layer.magnitude), strict=True)
        stored.update({f"{module}.{leaf}": name for leaf, name in names if name})
    stored = {PEFT_PREFIX + key.removeprefix(recipe.model_prefix): n for key, n in stored.items()}
    config = source.config or origin_of(source).base_config
    model = adapter_model(
        source.path, config, layout, lambda model: best_spelling(model, stored, PEFT_PREFIX)[1]
    )
    tensors = {key: source.tensors[name] for key, name in stored.items()}
    weights = Weights.from_hf(model, tensors, PEFT_PREFIX)
    frozen = {name: source.tensors[name] for name in adapter.frozen_copies}
    checkpoint = adapter.checkpoint
    if model.is_guessed:
        weights = _with_layers_counted(weights, is_in_all=_adapts_every_layer(adapter.config))
        checkpoint = checkpoint.noting(
            f"Took the base for a {model.kind}. With the base's config, the layout is "
            "also checked against its heads and layers."
        )
    renamed = {key: name for key, name in stored.items() if key != name}
    origin = Origin(base_config=model.config, stored_names=renamed)
    return Prepared(checkpoint, replace(weights, untrained=frozen), origin)


def _adapts_every_layer(config: Config) -> bool:
    modules = config.get("target_modules")
    is_by_kind = isinstance(modules, list) and not any("." in str(name) for name in modules)
    return is_by_kind and not config.spelling(*_LAYER_CHOICES)


def _with_layers_counted(weights: Weights, *, is_in_all: bool) -> Weights:
    """Without a config, the last layer that a LoRA adapts shows how many there are at least."""
    sizes = dict(weights.model.sizes)
    for tower in weights.towers:
        layers = [s.layer + 1 for s in weights.slots if s.tower is tower and s.layer is not None]
        if layers and (is_in_all or max(layers) > sizes[tower.key].layers):
            sizes[tower.key] = replace(sizes[tower.key], layers=max(layers))
    return replace(weights, model=replace(weights.model, sizes=sizes))
