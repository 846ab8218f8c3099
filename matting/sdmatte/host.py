"""Who decides about the network's memory. By default nobody does, and it stays where it is."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch

from ...kernels.devices import free_gpu_bytes


class Host:
    """A program that moves the weights on and off the GPU overrides this."""

    def spare_bytes(self, device: torch.device) -> int:
        """Return how much of the device a chunk of images may take."""
        return free_gpu_bytes(device)

    def make_room(self) -> bool:
        """Called when even one image does not fit. Return whether another try is worth it."""
        return False

    def replacing_weights(self) -> AbstractContextManager[None]:
        """Entered while a part's weights are replaced by wider ones."""
        return nullcontext()
