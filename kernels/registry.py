"""Which back end does an operation on a device, and what takes over when it cannot."""

from __future__ import annotations

import importlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from .devices import is_out_of_memory

logger = logging.getLogger("weightsmith")

# Best first, each with the kind of device that it needs. The reference runs anywhere.
BACK_ENDS = {"triton": "cuda", "cpu": "cpu", "reference": None}


@dataclass
class Operation:
    """One function in several back ends, as "module:function". Each is imported when first used."""

    name: str
    kernels: Mapping[str, str]
    _failures: dict[tuple[str, str], str] = field(default_factory=dict)

    def kernel(self, back_end: str) -> Callable[..., Any]:
        module, _, function = self.kernels[back_end].partition(":")
        return getattr(importlib.import_module(module, __package__), function)  # type: ignore[no-any-return]

    def why_not(self, back_end: str, device: torch.device, scheme: object = "") -> str | None:
        """Say why a back end does not serve a device, or return None if it does."""
        if back_end not in self.kernels:
            return "there is no such kernel"
        if BACK_ENDS[back_end] not in (None, device.type):
            return f"it needs a {BACK_ENDS[back_end]} device"
        if back_end == "triton" and torch.version.hip:
            return "it is for NVIDIA cards"
        return self._failures.get((back_end, "")) or self._failures.get((back_end, str(scheme)))

    def back_end_for(self, device: torch.device, scheme: object = "") -> str:
        """Return the best back end that serves."""
        for back_end in BACK_ENDS:
            if self.why_not(back_end, device, scheme) is None and self._imports(back_end):
                return back_end
        raise AssertionError("the reference always serves")

    def run(self, device: torch.device, scheme: object, *arguments: Any) -> Any:
        """Call the best back end. One that fails is not tried again for that scheme."""
        while (back_end := self.back_end_for(device, scheme)) != "reference":
            try:
                return self.kernel(back_end)(*arguments)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                self._give_up(back_end, str(scheme), error)
        return self.kernel("reference")(*arguments)

    def _imports(self, back_end: str) -> bool:
        try:
            self.kernel(back_end)
        except Exception as error:  # a Triton built for another torch can raise anything
            if back_end == "reference":
                raise
            self._give_up(back_end, "", error)
            return False
        return True

    def _give_up(self, back_end: str, scheme: str, error: Exception) -> None:
        reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        self._failures[back_end, scheme] = reason
        what = f"{self.name} {scheme}".strip()
        logger.warning("The %s back end cannot %s (%s). Using the next.", back_end, what, reason)


DEQUANTIZE = Operation(
    "dequantize",
    {
        "triton": ".dequantize.triton_kernel:decode",
        "cpu": ".dequantize.cpu:decode",
        "reference": ".dequantize.reference:decode",
    },
)
CONVOLVE = Operation(
    "convolve",
    {"cpu": ".nn.convolution:winograd_conv3x3", "reference": ".nn.convolution:reference_conv3x3"},
)
