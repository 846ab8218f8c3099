"""Operations, the back ends that do them, and which of those takes a call.

An operation's reference is its definition. Any other back end has the same signature, declares
what it needs, and leaves its inputs as they are, so that the reference can take over.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

import torch

from ..core.progress import Progress
from ..core.scheme import Scheme
from ..core.tensor_info import Shape
from .devices import CPU, is_out_of_memory

logger = logging.getLogger("weightsmith")

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Call(NamedTuple):
    """What a back end is chosen by."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    shape: Shape = ()
    scheme: Scheme | None = None

    @classmethod
    def like(cls, tensor: torch.Tensor, scheme: Scheme | None = None) -> Call:
        return cls(tensor.device, tensor.dtype, tensor.shape, scheme)


class Need(NamedTuple):
    text: str
    """Completes "it needs"."""
    is_met: Callable[[Call], bool]


def on_device(kind: str) -> Need:
    return Need(f"a {kind} device", lambda call: call.device.type == kind)


def in_dtype(dtype: torch.dtype) -> Need:
    return Need(str(dtype).removeprefix("torch."), lambda call: call.dtype == dtype)


class BackEnd(Generic[_P, _R]):
    """A function, what it needs, and the calls on which it has failed."""

    def __init__(self, name: str, function: Callable[_P, _R], *needs: Need) -> None:
        self.name, self.function, self.needs = name, function, needs
        self._failures: dict[Call, str] = {}

    def why_not(self, call: Call) -> str | None:
        """Say why this cannot take a call, or return None if it can."""
        for need in self.needs:
            if not need.is_met(call):
                return f"it needs {need.text}"
        return self._failures.get(call._replace(shape=()))

    def blame(self, call: Call, operation: str, reason: str) -> None:
        """Turn this off for the call's device, dtype and scheme."""
        if reason not in self._failures.values():
            logger.warning("The %s back end cannot %s (%s).", self.name, operation, reason)
        self._failures[call._replace(shape=())] = reason


class Operation(Generic[_P, _R]):
    """A reference, and the `faster` back ends, best first. The reference takes any CPU call."""

    def __init__(
        self,
        name: str,
        reference: Callable[_P, _R],
        *faster: BackEnd[_P, _R],
        needs: tuple[Need, ...] = (),
    ) -> None:
        self.name, self.reference = name, BackEnd("reference", reference, *needs)
        self.back_ends = *faster, self.reference

    def device_for(self, device: torch.device) -> torch.device:
        """Return the device, or the CPU if it does not meet the reference's needs."""
        return CPU if self.reference.why_not(Call(device)) else device

    def back_end_for(self, call: Call) -> BackEnd[_P, _R]:
        return next((each for each in self.back_ends if not each.why_not(call)), self.reference)

    def run(self, call: Call, /, *arguments: _P.args, **options: _P.kwargs) -> _R:
        """Call the best back end. If it fails and the reference does not, it is turned off.

        Running out of memory is raised as it is, and so is whatever a `progress` keyword raises.
        """
        back_end = self.back_end_for(call)
        if back_end is self.reference:
            return back_end.function(*arguments, **options)
        progress = _WatchedProgress(cast("Progress", options.get("progress")))
        if "progress" in options:
            options["progress"] = progress
        try:
            return back_end.function(*arguments, **options)
        except Exception as error:
            if progress.has_raised or is_out_of_memory(error):
                raise
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        result = self.reference.function(*arguments, **options)
        back_end.blame(call, self.name, reason)
        return result


AnyOperation = Operation[..., Any]


@dataclass
class _WatchedProgress:
    """Tells cancelling from failing, since a callback cancels with an exception of any class."""

    progress: Progress
    has_raised: bool = False

    def __call__(self, done: float) -> None:
        try:
            self.progress(done)
        except Exception:
            self.has_raised = True
            raise
