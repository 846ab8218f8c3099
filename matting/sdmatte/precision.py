"""Half precision where it is enough, and float32 for the part of the network that overflows it."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ...core.errors import MattingError
from ...formats.names.loading import load_weights
from ...loaders.checkpoint import Checkpoint
from .host import Host

PART_NAMES = {"vae": "autoencoder", "unet": "U-Net"}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Auto is float16 on a GPU, which rounds an eighth as much as bfloat16, and float32 if not."""
    if precision == "auto":
        return torch.float32 if device.type == "cpu" else torch.float16
    dtype: torch.dtype = getattr(torch, precision)
    return dtype


def dtype_name(part: nn.Module) -> str:
    return str(next(part.parameters()).dtype).removeprefix("torch.")


class OverflowGuard:
    """Reads a part again in float32, and keeps it so, once it gives values that are not finite."""

    def __init__(self, network: nn.Module, weights: Checkpoint, host: Host) -> None:
        self.network = network
        self.weights = weights
        self.host = host
        self.notes: list[str] = []

    def run(self, part: str, work: Callable[..., Tensor], *arguments: object) -> Tensor:
        """Return `work(*arguments)`, which uses the network's child `part`."""
        while not (result := work(*arguments)).isfinite().all():
            with self.host.replacing_weights():
                self._widen(part)
        return result

    def _widen(self, name: str) -> None:
        part = self.network.get_submodule(name)
        narrow = dtype_name(part)
        if narrow == "float32":
            raise MattingError(
                f"the {PART_NAMES[name]} gave values that are not numbers, even in float32.",
                "The weights are damaged: download them again.",
                path=self.weights.path,
            )
        try:  # a cast alone would keep the weights rounded, and some of them perhaps infinite
            load_weights(part.float(), self.weights.under(f"{name}."))
        except BaseException:  # such as running out of memory halfway
            part.to(getattr(torch, narrow))
            raise
        self.notes.append(f"The {PART_NAMES[name]} overflowed {narrow}, and now runs in float32.")
