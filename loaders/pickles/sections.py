"""Find the weights among everything else that a training script saved."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...core.text import counted, examples, format_bytes, printable, quoted
from ..checkpoint import Section
from ..source import MalformedError, RefusedError, about_tensor
from ..stored import StoredTensor
from .arrays import is_array, is_numpy_scalar
from .survey import Survey, is_module
from .tensors import TensorReader, is_tensor
from .values import Placeholder

MAX_DEPTH = 32  # of dictionaries around a weight; real files have three or four
MAX_TENSORS = 500_000  # five times DeepSeek-V3
MAX_NAME_LENGTH = 4_096

# In order of preference. A section with one of these names is the weights, whatever is beside it.
WRAPPER_KEYS = (
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "module",
    "net",
    "network",
    "params",
    "weights",
)
_TRAINING_STATE = re.compile(
    r"(?:^|_)(?:optim(?:i[sz]ers?)?|opt|schedulers?|scaler|amp|rng|random|trainer|loops|callbacks"
    r"|hyper_parameters|hparams|history|metrics|stats)(?:$|_|\d)",
    re.IGNORECASE,
)
_BOOKKEEPING = re.compile(r"loss|acc|best|epoch|step|iter|rng|seed|(?:^|_)lr", re.IGNORECASE)
_AVERAGED_COPY = re.compile(r"(?:^|_)(?:ema|swa)(?:$|_)", re.IGNORECASE)


@dataclass
class Weights:
    """The tensors that were chosen, and an account of all that was not."""

    tensors: dict[str, StoredTensor] = field(default_factory=dict)
    other_sections: list[Section] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_weights(root: Any, reader: TensorReader, section: str | None = None) -> Weights:
    """Return a pickle's weights: those under the dotted path `section`, or else the likeliest."""
    return _Search(reader).run(root, section)


class _Search:
    def __init__(self, reader: TensorReader) -> None:
        self.reader = reader
        self.survey = Survey()
        self.weights = Weights()
        self.found: dict[str, Placeholder] = {}
        self.plain_values: list[str] = []

    def run(self, root: Any, section: str | None) -> Weights:
        if is_tensor(root):
            root = {"tensor": root}
        if not self.survey.holds_tensors(root):
            raise RefusedError("the pickle holds no tensors. Check that it is the model's file.")
        path, members = self.follow(root, section) if section else ("", self.enter("", root))
        path, members = self.descend(path, members)
        self.collect(path, "", members, depth=0)
        if not self.found:
            raise RefusedError(
                "the pickle holds no tensors that are weights, only "
                f"{self.describe_others() or 'other values'}. "
                "Open the model's own file, or name a part with --section."
            )
        for name, value in self.found.items():
            with about_tensor(name):
                self.weights.tensors[name] = self.reader.describe(value)
        self.write_notes(path)
        return self.weights

    def enter(self, path: str, value: Any) -> dict[str, Any]:
        """Return a section's members. An object of the script's own counts by its attributes."""
        if is_module(value):
            raise _whole_module(path, value)
        members = self.survey.members(value)
        if members is None and isinstance(value, Placeholder):
            members = self.survey.members(value.state)
        return members or {}

    def follow(self, root: Any, section: str) -> tuple[str, dict[str, Any]]:
        """Go to the section that the user named. Its keys may have dots of their own."""
        path, members, rest = "", self.enter("", root), f"{section}."
        while rest:
            groups = self.groups(members)
            key = max((key for key in groups if rest.startswith(f"{key}.")), key=len, default=None)
            if key is None:
                raise RefusedError(
                    f"there is no section {quoted(section)}. Choose one of: "
                    f"{examples([path + key for key in groups], limit=10) or 'none'}."
                )
            path, rest = f"{path}{key}.", rest[len(key) + 1 :]
            members = self.enter(path, members[key])
        return path, members

    def descend(self, path: str, members: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Go down through wrappers for as long as one section is plainly the weights."""
        for _ in range(MAX_DEPTH):
            groups = self.groups(members)
            has_own_weights = any(_is_weight(key, value) for key, value in members.items())
            models = [key for key in groups if not self.is_training_state(key, members)]
            ordinary = [key for key in models if not _AVERAGED_COPY.search(key)]
            wanted = ordinary if ordinary or has_own_weights else models
            wrappers = [key for key in WRAPPER_KEYS if key in wanted]
            if not wrappers and (len(wanted) != 1 or has_own_weights):
                return path, self.without(path, members, groups.keys() - wanted)
            chosen = (wrappers or wanted)[0]
            self.without(path, members, members.keys() - {chosen})
            path = f"{path}{chosen}."
            members = self.enter(path, members[chosen])
        raise _too_deep()

    def without(self, path: str, members: dict[str, Any], keys: set[str]) -> dict[str, Any]:
        """Set some members aside and return the others."""
        for key in members:
            if key in keys:
                self.set_aside(path + key, members[key])
        return {key: value for key, value in members.items() if key not in keys}

    def groups(self, members: dict[str, Any]) -> dict[str, Any]:
        """Return the members that are not tensors but have some inside."""
        return {
            key: value
            for key, value in members.items()
            if not is_tensor(value) and self.survey.holds_tensors(value)
        }

    def is_training_state(self, key: str, members: dict[str, Any]) -> bool:
        if "." in key:  # a parameter's name
            return False
        is_optimizer = "param_groups" in (self.survey.members(members[key]) or ())
        is_in_optimizer = "param_groups" in members
        return is_optimizer or is_in_optimizer or bool(_TRAINING_STATE.search(key))

    def collect(self, path: str, prefix: str, members: dict[str, Any], depth: int) -> None:
        """Take every tensor of a section, joining the keys of nested dictionaries with dots."""
        if depth > MAX_DEPTH:
            raise _too_deep()
        has_arrays = any(map(is_array, members.values()))
        for key, value in members.items():
            name = prefix + key
            if is_tensor(value) or (is_numpy_scalar(value) and (has_arrays or "." in name)):
                self.add(name, value)
            elif not self.survey.holds_tensors(value):
                self.plain_values.append(name)
            elif (inner := self.survey.members(value)) is not None:
                self.collect(path, f"{name}.", inner, depth + 1)
            elif is_module(value):
                raise _whole_module(f"{path}{name}.", value)
            elif "." in name and not name.endswith("._extra_state"):
                raise RefusedError(
                    f"{quoted(name)} is an object ({printable(value.name)}) with tensors inside, "
                    "which only its own code can read. Save plain tensors instead."
                )
            else:
                self.set_aside(path + name, value)

    def add(self, name: str, value: Placeholder) -> None:
        if len(self.found) >= MAX_TENSORS or len(name) > MAX_NAME_LENGTH:
            raise RefusedError(
                f"it is over the limit of {MAX_TENSORS:,} tensors with names of "
                f"{MAX_NAME_LENGTH:,} characters. Save it in shards."
            )
        if name in self.found:
            raise RefusedError(f"two tensors are named {quoted(name)}. Rename one and save again.")
        self.found[name] = value

    def set_aside(self, name: str, value: Any) -> None:
        """Record the size of a section without reading any of it."""
        tensors, nbytes = self.survey.tensors(value), 0
        for tensor in tensors:
            with suppress(MalformedError, RefusedError):  # a fault there does not harm the weights
                nbytes += self.reader.describe(tensor).info.nbytes
        if tensors:
            self.weights.other_sections.append(Section(name, len(tensors), nbytes))

    def describe_others(self) -> str:
        sections = [
            f"{section.name} ({counted(section.tensor_count, 'tensor')}, "
            f"{format_bytes(section.nbytes)})"
            for section in self.weights.other_sections
        ]
        return examples(sections, limit=8)

    def write_notes(self, path: str) -> None:
        notes = self.weights.notes
        if path:
            notes.append(f"The weights are those under {quoted(path[:-1])}.")
        if self.weights.other_sections:
            notes.append(f"Other sections, not read: {self.describe_others()}.")
        if self.plain_values:
            notes.append(f"Left out, because they are not tensors: {examples(self.plain_values)}.")


def _is_weight(key: str, value: Any) -> bool:
    """Tell a weight from a loss or a generator's state saved beside a section."""
    return is_tensor(value) and ("." in key or not _BOOKKEEPING.search(key))


def _whole_module(path: str, module: Placeholder) -> RefusedError:
    return RefusedError(
        f"{quoted(path[:-1]) if path else 'this'} is a whole pickled model "
        f"({printable(module.name)}), which only its own code can rebuild. "
        "Where that code is, save model.state_dict() instead."
    )


def _too_deep() -> RefusedError:
    return RefusedError(
        f"its weights are over the limit of {MAX_DEPTH} levels of nesting. Save a flat state dict."
    )
