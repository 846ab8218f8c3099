"""Open what is to be resharded, with what the layout file and the user say of it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...core.errors import CheckpointError, LayoutError
from ...core.text import quoted
from ...formats.dialects.leftovers import looks_quantized
from ...formats.llama_cpp import with_transformers_names
from ...formats.lora import peft
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import TIED
from ...loaders.containers.folders import INDEX, holds_weights, with_config
from ...loaders.containers.training_folders import MANIFEST, TrainingFolder
from ...loaders.megatron.folder import Hints, has_megatron_names, open_training_folder
from ...loaders.megatron.model import (
    GIVE_CONFIG,
    OVERRIDES,
    Model,
    with_decoder_of,
    with_overrides,
)
from ...loaders.megatron.names import NEWEST, Naming
from ...loaders.megatron.origin import UNFUSED, Origin
from ...loaders.megatron.weights import Weights
from ...loaders.opening import open_checkpoint, training_folder_at, without_wrapper_prefixes
from ...loaders.reading.json_files import read_object
from ...loaders.reading.source import reading
from .recipe import HF, Recipe

ONE_FILE = "model.safetensors"


def open_source(
    source: Path | Checkpoint, recipe: Recipe, config: Path | None, *, first_copy: bool
) -> Checkpoint:
    """Return the whole model under Hugging Face's names, with its config."""
    if isinstance(source, Path) and (training := training_folder_at(source)):
        hints = replace(_hints(training, recipe, config), first_copy=first_copy)
        merged = without_wrapper_prefixes(open_training_folder(training, None, hints))
        return _warning_of_a_bare_adapter(plain(merged))
    checkpoint = plain(open_checkpoint(source) if isinstance(source, Path) else source)
    beside = checkpoint.path.parent
    if checkpoint.path.is_file() and peft.is_adapter(checkpoint) and _is_peft_folder(beside):
        checkpoint = with_config(checkpoint, beside)
    if config is not None:
        given = _config_at(config)
        side_files = {file.name: file for file in (*given.side_files, *checkpoint.side_files)}
        checkpoint = replace(
            checkpoint,
            config=given.config or checkpoint.config,
            files=(*checkpoint.files, *given.files),
            side_files=tuple(side_files.values()),
        )
    settings = overrides(recipe)
    if "llm_hf_dir" in recipe.folders:  # what is said of the language model is said of that one
        settings = {key: value for key, value in settings.items() if OVERRIDES[key][0] != "llm"}
    checkpoint = replace(checkpoint, config=with_overrides(checkpoint.config, settings))
    return _warning_of_a_bare_adapter(checkpoint)


def plain(checkpoint: Checkpoint) -> Checkpoint:
    """Refuse tensors that are still fused, and codes and scales, which cannot be cut or fused."""
    refusal = partial(CheckpointError, checkpoint.path)
    if not checkpoint:
        raise refusal("it holds no weights.", "Check the path.")
    if has_megatron_names(checkpoint):
        raise refusal(
            "it has Megatron's names, and merging those takes every rank's files and the model's "
            "config.json.",
            "Give the run's whole folder, with config.json in it.",
            GIVE_CONFIG,
        )
    if name := next((name for name in checkpoint if looks_quantized(checkpoint, name)), None):
        problem = f"it is quantized ({quoted(name)}), and training needs plain weights."
        raise refusal(problem, "Dequantize it first.")
    return with_transformers_names(checkpoint)


def origin_of(checkpoint: Checkpoint) -> Origin:
    """Return the files that a model's tensors were first stored in, and a LoRA's base."""
    origin = next((Origin.read(f) for f in checkpoint.files if f.name == MANIFEST), Origin())
    shards = origin.shards
    for file in checkpoint.files:
        if INDEX.search(file.name):
            shards = shards or read_object(file).get("weight_map", {})
        elif file.name == ONE_FILE:
            shards = shards or dict.fromkeys(checkpoint, ONE_FILE)
    return Origin(shards=shards, base_config=origin.base_config)


def overrides(recipe: Recipe) -> dict[str, int]:
    """Zero and false are what MindSpeed-MM writes for a setting that was not given."""
    settings = {**recipe.counts, **dict.fromkeys(recipe.switches & {TIED}, True)}
    return {key: value for key, value in settings.items() if key in OVERRIDES}


def _is_peft_folder(folder: Path) -> bool:
    return (folder / peft.CONFIG_FILE).is_file()


def _warning_of_a_bare_adapter(source: Checkpoint) -> Checkpoint:
    if not peft.is_adapter(source) or any(f.name == peft.CONFIG_FILE for f in source.side_files):
        return source
    return source.noting(
        f"Warning: there is no {peft.CONFIG_FILE}, which PEFT and merge-lora need for the LoRA's "
        "strength. Put it beside the weights."
    )


def _hints(training: TrainingFolder, recipe: Recipe, config: Path | None) -> Hints:
    is_new = "new_transformers_weight_key" in recipe.switches
    hints = Hints(
        recipe.source_layout,
        naming=Naming(NEWEST if is_new else 0, recipe.model_prefix),
        overrides=overrides(recipe),
        unfused=recipe.target == HF and UNFUSED in recipe.switches,  # else it is of the output
    )
    is_described = any((training.root / name).is_file() for name in ("config.json", MANIFEST))
    config = config or (None if is_described else recipe.folder("hf_dir"))
    if config is None:
        return hints
    original = _config_at(config)
    if original.config and config.is_dir() and holds_weights(config):
        with suppress(CheckpointError):  # its weights are welcome, but only its config is needed
            whole = open_checkpoint(config)
            weights = Weights.from_hf(Model.of(whole.config, config), whole.tensors)
            naming = replace(weights.naming, prefix=recipe.model_prefix)
            original, hints = whole, replace(hints, naming=naming, untrained=weights.untrained)
    if recipe.target == HF and (second := recipe.folder("llm_hf_dir")):
        joined = with_decoder_of(original.config, _config_at(second).config)
        original = replace(original, config=joined)
    return replace(hints, original=original)


def _config_at(path: Path) -> Checkpoint:
    """Return a config file or a model folder as a checkpoint without tensors."""
    empty = Checkpoint(path, "config", {}, files=())
    with reading(path):
        if path.name == peft.CONFIG_FILE:
            read_object(path)
            return replace(empty, files=(path,), side_files=(path,))
        if not path.is_dir():
            return replace(empty, config=read_object(path), files=(path,))
    found = with_config(empty, path)
    if not found.config and not _is_peft_folder(path):
        raise LayoutError(
            "there is no config.json here.", "Give the model's own folder.", path=path
        )
    return found
