"""Encode a picture once for as long as it stays the same."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor


class LatentCache:
    """Keeps the last picture's latent on the CPU (260 kB at 1024²), under a hash of its pixels."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Tensor] = {}

    def latents(
        self, pictures: Sequence[Tensor], encode: Callable[[Tensor], Tensor], encoder: Hashable
    ) -> Tensor:
        """Return a latent per picture, giving `encode` the new ones as one batch.

        `encoder` stands for whatever else decides the result, such as the precision.
        """
        keys = [(encoder, picture.shape, _digest(picture)) for picture in pictures]
        known = dict(self._last)
        new = {key: p for key, p in zip(keys, pictures, strict=True) if key not in known}
        if new:
            batch = torch.stack([picture.cpu() for picture in new.values()])
            known.update(zip(new, encode(batch).cpu(), strict=True))
        self._last = {keys[-1]: known[keys[-1]].clone()}
        return torch.stack([known[key] for key in keys])


def _digest(picture: Tensor) -> bytes:
    return hashlib.sha256(picture.cpu().contiguous().numpy().data).digest()
