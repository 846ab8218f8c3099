"""Find the weights among everything else that a training script saved."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ....core.errors import Option
from ....core.text import counted, examples, format_bytes, printable, quoted
from ...checkpoint import Checkpoint, Section
from ...reading.source import RefusedError
from .arrays import is_array, is_numpy_scalar
from .roles import Role, Roles
from .survey import Survey, is_module
from .tensors import TensorReader, is_tensor
from .unpickler import Unpickled
from .values import Placeholder

MAX_DEPTH = 32  # of dictionaries around a weight; real files have three or four
MAX_TENSORS = 500_000  # five times DeepSeek-V3
MAX_NAME_LENGTH = 4_096

# In order of preference. A section with one of these names wins over the others.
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
ROOT = "."
_MODELS = (Role.LAYERS, Role.TENSORS)
_AVERAGED_COPY = re.compile(r"(?:^|_)(?:ema|swa)(?:$|_)", re.IGNORECASE)


def find_weights(
    format: str, saved: Unpickled, reader: TensorReader, section: str | None
) -> Checkpoint:
    """Return a pickle's weights: those under the dotted path `section`, or else the likeliest."""
    search = _Search(reader)
    path = search.run(saved.value, section)
    return Checkpoint(
        reader.path,
        format,
        reader.describe_all(search.found),
        (reader.path,),
        other_sections=tuple(search.other_sections),
        notes=tuple(search.notes(path)),
        pickle_classes=saved.classes,
    )


class _Search:
    def __init__(self, reader: TensorReader) -> None:
        self.survey = Survey()
        self.roles = Roles(self.survey, reader)
        self.other_sections: list[Section] = []
        self.found: dict[str, Placeholder] = {}
        self.plain_values: list[str] = []

    def run(self, root: Any, section: str | None) -> str:
        """Fill `found`, and return the path of its section."""
        if is_tensor(root):
            root = {"tensor": root}
        if not self.survey.holds_tensors(root):
            raise RefusedError("the pickle holds no tensors.", "Check that it is the model's file.")
        members = self.enter("", root)
        path, members = self.follow(members, section) if section else self.descend(members)
        self.collect(path, "", members, depth=0, verbatim=bool(section))
        if not self.found:
            raise RefusedError(
                "the pickle holds no tensors that are weights, only "
                f"{self.describe_others() or 'other values'}.",
                "Open the model's own file.",
                Option("section", "Or name a part with {}."),
            )
        return path

    def enter(self, path: str, value: Any) -> dict[str, Any]:
        """Return a section's members. An object of the script's own counts by its attributes."""
        if is_module(value):
            raise _whole_module(path, value)
        members = self.survey.members(value)
        if members is None and isinstance(value, Placeholder):
            members = self.survey.members(value.state)
        return members or {}

    def follow(self, members: dict[str, Any], section: str) -> tuple[str, dict[str, Any]]:
        """Go to the section that the user named. Its keys may have dots of their own."""
        path, rest = "", "" if section == ROOT else f"{section}."
        while rest:
            groups = [
                k for k, v in members.items() if self.survey.holds_tensors(v) and not is_tensor(v)
            ]
            key = max((key for key in groups if rest.startswith(f"{key}.")), key=len, default=None)
            if key is None:
                raise RefusedError(
                    f"there is no section {quoted(section)}.",
                    "Choose one of: "
                    f"{examples([*(path + key for key in groups), ROOT], limit=10)}.",
                )
            path, rest = f"{path}{key}.", rest[len(key) + 1 :]
            members = self.enter(path, members[key])
        return path, members

    def descend(self, members: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Go down through wrappers for as long as one section is plainly the weights."""
        path = ""
        for _ in range(MAX_DEPTH):
            roles = self.roles.of(members)
            copies = self.averaged_copies(members, roles)
            chosen = _wrapper({key: role for key, role in roles.items() if key not in copies})
            for key, value in members.items():
                if key in copies or chosen not in (None, key):
                    self.set_aside(path + key, value)
            if chosen is None:
                return path, {key: value for key, value in members.items() if key not in copies}
            path = f"{path}{chosen}."
            members = self.enter(path, members[chosen])
        raise _too_deep()

    def averaged_copies(self, members: dict[str, Any], roles: dict[str, Role]) -> set[str]:
        """Name the EMA sections, if the rest is large enough to be what they are a copy of."""
        groups = [key for key, role in roles.items() if role in _MODELS]
        copies = {key for key in groups if _AVERAGED_COPY.search(key)}
        if not copies:
            return copies
        others = (
            k for k, role in roles.items() if role in (*_MODELS, Role.WEIGHT) and k not in copies
        )
        ordinary_bytes = sum(self.roles.nbytes(members[key]) for key in others)
        # A quarter allows for float16 weights beside a float32 average, with buffers to spare.
        return (
            copies
            if 4 * ordinary_bytes >= min(self.roles.nbytes(members[k]) for k in copies)
            else set()
        )

    def collect(
        self, path: str, prefix: str, members: dict[str, Any], depth: int, *, verbatim: bool
    ) -> None:
        """Take a section's tensors, joining the keys of nested dictionaries with dots."""
        if depth > MAX_DEPTH:
            raise _too_deep()
        has_arrays = any(map(is_array, members.values()))
        for key, role in self.roles.of(members).items():
            name, value = prefix + key, members[key]
            if is_tensor(value) or (is_numpy_scalar(value) and (has_arrays or "." in name)):
                self.add(name, value)
            elif role is Role.VALUE:
                self.plain_values.append(name)
            elif role is Role.TRAINING and not verbatim:
                self.set_aside(path + name, value)
            elif (inner := self.survey.members(value)) is not None:
                self.collect(path, f"{name}.", inner, depth + 1, verbatim=verbatim)
            elif is_module(value):
                raise _whole_module(f"{path}{name}.", value)
            elif "." in name and not name.endswith("._extra_state"):
                raise RefusedError(
                    f"{quoted(name)} is an object ({printable(value.name)}) with tensors inside, "
                    "which only its own code can read.",
                    "Save plain tensors instead.",
                )
            else:
                self.set_aside(path + name, value)

    def add(self, name: str, value: Placeholder) -> None:
        if len(self.found) >= MAX_TENSORS or len(name) > MAX_NAME_LENGTH:
            raise RefusedError(
                f"it is over the limit of {MAX_TENSORS:,} tensors with names of "
                f"{MAX_NAME_LENGTH:,} characters.",
                "Save it in shards.",
            )
        if name in self.found:
            raise RefusedError(
                f"two tensors are named {quoted(name)}.", "Rename one and save again."
            )
        self.found[name] = value

    def set_aside(self, name: str, value: Any) -> None:
        """Record the size of a section without reading any of it."""
        if infos := self.roles.infos(value):
            nbytes = sum(info.nbytes for info in infos)
            is_optimizer = self.roles.is_optimizer(name, value)
            self.other_sections.append(Section(name, len(infos), nbytes, is_optimizer))

    def describe_others(self) -> str:
        sections = [
            f"{section.name} ({counted(section.tensor_count, 'tensor')}, "
            f"{format_bytes(section.nbytes)})"
            for section in self.other_sections
        ]
        return examples(sections, limit=8)

    def notes(self, path: str) -> Iterator[str]:
        if path:
            yield f"The weights are those under {quoted(path[:-1])}."
        if self.other_sections:
            yield f"Other sections, not read: {self.describe_others()}."
        if self.plain_values:
            yield f"Left out, because they are not tensors: {examples(self.plain_values)}."


def _wrapper(roles: dict[str, Role]) -> str | None:
    """Return the one section that is the weights, or None if they are at this level."""
    weights = [key for key, role in roles.items() if role is Role.WEIGHT]
    models = [key for key, role in roles.items() if role in _MODELS]
    if len(models) == 1 and not weights:
        return models[0]
    if any("." in key for key in weights):
        return None
    likely = [key for key in models if roles[key] is Role.LAYERS] or models
    return next((key for key in WRAPPER_KEYS if key in likely), None)


def _whole_module(path: str, module: Placeholder) -> RefusedError:
    return RefusedError(
        f"{quoted(path[:-1]) if path else 'this'} is a whole pickled model "
        f"({printable(module.name)}), which only its own code can rebuild.",
        "Where that code is, save model.state_dict() instead.",
    )


def _too_deep() -> RefusedError:
    return RefusedError(
        f"its weights are over the limit of {MAX_DEPTH} levels of nesting.",
        "Save a flat state dict.",
    )
