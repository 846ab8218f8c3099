"""What each member of a training script's dictionary is. Structure counts before names."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from typing import Any

from ....core.tensor_info import TensorInfo
from ...reading.source import MalformedError, RefusedError
from .survey import Survey
from .tensors import TensorReader, is_tensor

LAYER_SEARCH_DEPTH = 4

_OPTIMIZER_KEYS = {"param_groups", "exp_avg", "momentum_buffer"}
_TRAINING_NAME = re.compile(
    r"(?:^|_)(?:optim(?:i[sz]ers?)?|opt|schedulers?|scaler|amp|rng|random_states?|trainer|loops"
    r"|callbacks|hyper_parameters|hparams|args|cfg|config|history|metrics|loss(?:es)?)(?:$|_|\d)",
    re.IGNORECASE,
)
_OPTIMIZER_NAME = re.compile(r"(?:^|[_.])(?:optim(?:i[sz]ers?)?|opt)(?:$|[_.]|\d)", re.IGNORECASE)
_FIGURE_NAME = re.compile(
    r"(?:^|_)(?:rng|random_states?|loss(?:es)?)(?:$|_state|_history)", re.IGNORECASE
)


class Role(Enum):
    VALUE = auto()  # holds no tensor
    WEIGHT = auto()  # a tensor
    FIGURE = auto()  # a tensor that may be a mere loss, step count or random state
    LAYERS = auto()  # a state dict, or something around one
    TENSORS = auto()  # tensors under other names
    TRAINING = auto()  # an optimizer's state and the like


@dataclass(frozen=True)
class Roles:
    survey: Survey
    reader: TensorReader

    def of(self, members: dict[str, Any]) -> dict[str, Role]:
        is_optimizer = "param_groups" in members
        return {key: self._role(key, value, is_optimizer) for key, value in members.items()}

    def infos(self, value: Any) -> list[TensorInfo]:
        """Describe the tensors inside a value. A faulty one is not an error until it is wanted."""
        infos = []
        for tensor in self.survey.tensors(value):
            with suppress(MalformedError, RefusedError):
                infos.append(self.reader.describe(tensor).info)
        return infos

    def nbytes(self, value: Any) -> int:
        return sum(info.nbytes for info in self.infos(value))

    def is_optimizer(self, name: str, value: Any) -> bool:
        """Tell whether a section is an optimizer's state, or a list of several optimizers'."""
        members = self.survey.members(value) or {}
        inner = (self.survey.members(member) or {} for member in members.values())
        has_keys = any(_OPTIMIZER_KEYS & level.keys() for level in chain([members], inner))
        return has_keys or _OPTIMIZER_NAME.search(name) is not None

    def _role(self, key: str, value: Any, is_in_optimizer: bool) -> Role:
        if is_tensor(value):
            if "." in key:
                return Role.WEIGHT
            is_number = [info.numel for info in self.infos(value)] == [1]
            return Role.FIGURE if is_number or _FIGURE_NAME.search(key) else Role.WEIGHT
        if not self.survey.holds_tensors(value):
            return Role.VALUE
        if is_in_optimizer or _OPTIMIZER_KEYS & (self.survey.members(value) or {}).keys():
            return Role.TRAINING
        if "." in key or self._has_layers(value, LAYER_SEARCH_DEPTH):
            return Role.LAYERS
        return Role.TRAINING if _TRAINING_NAME.search(key) else Role.TENSORS

    def _has_layers(self, value: Any, depth: int) -> bool:
        members = self.survey.members(value) or {}
        if any(_is_parameter_name(key) and is_tensor(member) for key, member in members.items()):
            return True
        if depth == 0 or _OPTIMIZER_KEYS & members.keys():
            return False
        return any(self._has_layers(member, depth - 1) for member in members.values())


def _is_parameter_name(key: str) -> bool:
    return "." in key or key in ("weight", "bias")
