"""A base model with a LoRA adapter merged in, as a lazy view."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from ...core.errors import WeightsMismatchError
from ...core.text import counted, examples, printable, quoted
from ...formats.llama_cpp import with_transformers_names
from ...formats.lora.absent import refuse_absent_parts, untrained_notes
from ...formats.lora.base_model import BaseNames, Vocabulary
from ...formats.lora.peft import PeftAdapter, open_adapter, read_adapter
from ...formats.lora.peft_config import refuse_unmergeable
from ...loaders.checkpoint import Checkpoint
from ...loaders.reading.source import reading
from ...loaders.tensors.lazy import LazyTensor
from ..dequantize import dequantize
from .tensors import cast, with_bias, with_rows, with_update

TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt")  # their layers are [in, out]


@dataclass(frozen=True)
class MergeReport:
    """How the adapter's tensors were used."""

    merged: int
    """Weights that gained an update."""
    replaced: tuple[str, ...]
    added: tuple[str, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Merged the adapter into {counted(self.merged, 'weight')}."]
        if self.replaced:
            lines.append(f"Replaced by the adapter's own: {examples(self.replaced)}.")
        if self.added:
            lines.append(
                f"Added: {examples(self.added)}. The config is still the base's, so load the "
                "result with the class and the labels that the adapter was trained with."
            )
        return "\n".join((*lines, *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "merged": self.merged,
            "replaced": list(self.replaced),
            "added": list(self.added),
            "notes": list(self.notes),
        }


def merge_lora(
    base: Checkpoint, lora: Checkpoint | str | os.PathLike[str], *, dtype: str = "auto"
) -> tuple[Checkpoint, MergeReport]:
    """Return a view of `base` in which each adapted weight is merged when it is read.

    `lora` is a PEFT folder, or its checkpoint. Weights keep their dtype; a quantized base is
    decoded to `dtype`. Raises at once for an adapter that is not supported or does not fit.
    """
    adapter = read_adapter(lora) if isinstance(lora, Checkpoint) else open_adapter(lora)
    _refuse_unmergeable(adapter)
    plain, decoding = dequantize(base, dtype=dtype, device="cpu")
    merge = _Merge(with_transformers_names(plain) if decoding.schemes else base, adapter)
    if decoding.schemes:
        merge.notes.append(f"The base was quantized; the result is plain {decoding.dtype}.")
    return merge.run()


class _Merge:
    def __init__(self, base: Checkpoint, adapter: PeftAdapter) -> None:
        self.base, self.adapter = base, adapter
        self.vocabulary = Vocabulary.of(base, adapter)
        self.tensors = self.vocabulary.with_head(base.tensors)
        self.originals = dict(self.tensors)
        self.notes: list[str] = []
        self.names = BaseNames(replace(base, tensors=self.tensors))

    def run(self) -> tuple[Checkpoint, MergeReport]:
        adapter, vocabulary = self.adapter, self.vocabulary
        replacements = self._located({name: name for name in adapter.replacements}, may_add=True)
        token_rows = self._located({module: f"{module}.weight" for module in adapter.token_rows})
        layers = self._located({module: self._weight_of(module) for module in adapter.layers})
        whole = {new for new, old in replacements.items() if adapter.is_trained_whole(old)}
        added = tuple(name for name in replacements if name not in self.tensors)

        # What was trained in place reaches both ends of a tie. A copy or an update reaches one.
        for name, old in sorted(replacements.items(), key=lambda item: item[0] in whole):
            names = [name] if name in whole else vocabulary.sharing(name)
            self.tensors |= dict.fromkeys(names, self._replacement(name, old))
        for name, module in token_rows.items():
            tensor = with_rows(self.tensors[name], adapter, module)
            self.tensors |= dict.fromkeys(vocabulary.sharing(name), tensor)
        is_transposed = self._is_transposed(layers)
        for name, module in layers.items():
            self._update(name, module, is_transposed and name != vocabulary.head)

        view, notes = vocabulary.settled(self.tensors, adapter)
        view = replace(
            view,
            files=(*view.files, *adapter.checkpoint.files),
            recipe=(*view.recipe, "merge-lora", *adapter.checkpoint.recipe),
        )
        self.notes += [*notes, *untrained_notes(adapter.config, self._untouched_modules())]
        self.notes += [f"In the adapter: {note}" for note in adapter.checkpoint.notes]
        replaced = tuple(name for name in (*replacements, *token_rows) if name not in added)
        if adapter.frozen_copies:
            self.notes.append(
                f"Left out as PEFT's spare copies: {examples(adapter.frozen_copies)}."
            )
        return view, MergeReport(len(layers), replaced, added, tuple(self.notes))

    def _untouched_modules(self) -> list[str]:
        return [
            name.removesuffix(".weight")
            for name, tensor in self.originals.items()
            if name.endswith(".weight") and len(tensor.info.shape) > 1
            if self.tensors.get(name) is tensor
        ]

    def _weight_of(self, module: str) -> str:
        is_attention = self.names.find(f"{module}.in_proj_weight")  # torch's MultiheadAttention
        return f"{module}.in_proj_weight" if is_attention else f"{module}.weight"

    def _located(self, wanted: dict[str, str], *, may_add: bool = False) -> dict[str, str]:
        """Take tensor names by the adapter's key, and return the keys by the base's names."""
        located: dict[str, str] = {}
        absent = []
        for key, name in wanted.items():
            found = self.names.find(name)
            if not found and may_add and self.adapter.is_trained_whole(name):
                found = [name]
            if not found:
                absent.append(name)
            elif len(found) > 1 or found[0] in located:
                raise self._mismatch(f"it is unclear whether {quoted(name)} is {examples(found)}")
            else:
                located[found[0]] = key
        if absent:
            raise self._mismatch(
                f"the base lacks {examples(absent)}, or ties them under other names"
            )
        return located

    def _replacement(self, name: str, old: str) -> LazyTensor:
        """Rows may be added or removed, as for new tokens or another number of labels."""
        new = self.adapter.checkpoint.tensors[self.adapter.replacements[old]]
        if name not in self.tensors:
            return new
        info, shape = self.tensors[name].info, new.info.shape
        if (len(shape), shape[1:]) != (len(info.shape), info.shape[1:]) or not new.info.numel:
            raise self._mismatch(f"{quoted(name)} is {list(info.shape)}, not {list(shape)}")
        if shape != info.shape and name not in self.vocabulary.names:
            self.notes.append(
                f"{quoted(name)} now has {shape[0]:,} rows, not {info.shape[0]:,}. "
                "The config is still the base's, so correct its labels or sizes."
            )
        return cast(new, info.dtype, self.adapter, name)

    def _is_transposed(self, layers: dict[str, str]) -> bool:
        """PEFT saves the `fan_in_fan_out` of whichever layer came last, so shapes go first."""
        for name, module in layers.items():
            shape, layer = self.tensors[name].info.shape, self.adapter.layers[module]
            is_linear = len(shape) == 2 and not layer.is_embedding and name != self.vocabulary.head
            if is_linear and shape[0] != shape[1]:
                return shape[1] == self.adapter.checkpoint.info(layer.b).shape[0] != shape[0]
        is_known = self.base.config.get("model_type") in TRANSPOSED_MODELS
        return is_known or bool(self.adapter.config.flag("fan_in_fan_out"))

    def _update(self, name: str, module: str, is_transposed: bool) -> None:
        layer, weight = self.adapter.layers[module], self.tensors[name]
        a, b = (self.adapter.checkpoint.info(part).shape for part in (layer.a, layer.b))
        shape, found = (b[0], *a[1:]), weight.info.shape
        is_transposed = layer.is_embedding or (is_transposed and len(shape) == 2)
        if (wanted := shape[::-1] if is_transposed else shape) != found:
            raise self._mismatch(f"{quoted(name)} is {list(found)}, not {list(wanted)}")
        self.tensors[name] = with_update(weight, self.adapter, module, is_transposed)
        if layer.bias:
            bias = name.removesuffix("weight") + "bias"
            if bias not in self.tensors:
                raise self._mismatch(f"the base lacks {printable(bias)}, which lora_bias adds to")
            scale = self.adapter.scale(module)
            self.tensors[bias] = with_bias(self.tensors[bias], self.adapter, layer.bias, scale)

    def _mismatch(self, problem: str) -> WeightsMismatchError:
        trained_on = self.adapter.config.get("base_model_name_or_path")
        named = f", {quoted(str(trained_on))}" if trained_on else ""
        return WeightsMismatchError(
            f"it does not fit {self.base.path}: {problem}.",
            f"Give the model that it was trained on{named}.",
            path=self.adapter.checkpoint.path,
        )


def _refuse_unmergeable(adapter: PeftAdapter) -> None:
    with reading(adapter.checkpoint.path):
        refuse_unmergeable(adapter.config)
    for module in adapter.layers:
        adapter.scale(module)
    refuse_absent_parts(adapter)
