"""Which device to work on."""

from __future__ import annotations

import torch

from ..core.errors import DeviceError


def resolve_device(device: torch.device | str) -> torch.device:
    """Return the named device if it works here. "auto" is a GPU if there is one."""
    if device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # each back end has its own
        raise DeviceError(
            f"The device '{device}' cannot be used here ({str(error).partition('. ')[0][:120]}). "
            "Choose auto, cpu, cuda:N or mps."
        ) from error
    return torch.device(device)
