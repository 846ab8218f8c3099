"""A PEFT adapter merged into a model of transformers, with what it replaces and its vocabulary."""

from __future__ import annotations

from dataclasses import replace

from ...core.errors import WeightsMismatchError
from ...core.text import examples, printable, quoted
from ...formats.lora.absent import refuse_absent_parts, untrained_notes
from ...formats.lora.adapter import DIFFERENCE, LORA, Update
from ...formats.lora.base_model import BaseNames, Vocabulary
from ...formats.lora.layers import Place
from ...formats.lora.peft import PeftAdapter
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import LazyTensor
from .changes import Change
from .report import MergeReport
from .tensors import Step, cast, check_length, with_rows, with_step

TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt")  # their layers are [in, out]


class OtherNamesError(WeightsMismatchError):
    """The base does not have every layer under transformers' names."""


class PeftMerge:
    def __init__(self, base: Checkpoint, adapter: PeftAdapter, strength: float) -> None:
        _refuse_incomplete(adapter)
        self.base, self.adapter, self.strength = base, adapter, strength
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
        self.notes += [*notes, *untrained_notes(adapter.config, self._untouched_modules())]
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
                f"the base lacks {examples(absent)}, or ties them under other names",
                OtherNamesError,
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
        return cast(new, info.dtype, self.adapter.checkpoint, name)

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
        check_length(self.adapter, layer.magnitude, b[0])
        parts = {"down": layer.a, "up": layer.b}
        parts |= {"magnitude": layer.magnitude} if layer.magnitude else {}
        self._change(Update(module, LORA, parts, shape), Place(name, 0, b[0], 0, is_transposed))
        if layer.bias:
            bias = name.removesuffix("weight") + "bias"
            if bias not in self.tensors:
                raise self._mismatch(f"the base lacks {printable(bias)}, which lora_bias adds to")
            check_length(self.adapter, layer.bias, self.tensors[bias].info.numel)
            self._change(
                Update(module, DIFFERENCE, {"values": layer.bias}, b[:1]), Place(bias, 0, b[0])
            )

    def _change(self, update: Update, place: Place) -> None:
        change = Change(update, place, self.adapter.scale(update.layer))
        step = Step(change, self.adapter.checkpoint, self.strength)
        self.tensors[place.name] = with_step(self.tensors[place.name], step)

    def _mismatch(
        self, problem: str, kind: type[WeightsMismatchError] = WeightsMismatchError
    ) -> WeightsMismatchError:
        trained_on = self.adapter.config.get("base_model_name_or_path")
        named = f", {quoted(str(trained_on))}" if trained_on else ""
        return kind(
            f"it does not fit {self.base.path}: {problem}.",
            f"Give the model that it was trained on{named}.",
            path=self.adapter.checkpoint.path,
        )


def _refuse_incomplete(adapter: PeftAdapter) -> None:
    for module in adapter.layers:
        adapter.scale(module)
    refuse_absent_parts(adapter)
