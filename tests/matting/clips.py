"""Seeded clips of a subject that moves over a background, whose true alpha is known."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor


@dataclass(frozen=True)
class Clip:
    """All float32 in 0..1."""

    pixels: Tensor  # [T, H, W, 3]
    alpha: Tensor  # [T, H, W], exact
    masks: Tensor  # [T, H, W], of 0 and 1

    def errors(self, alphas):
        """Return the SAD of a frame in thousands, and dtSSD (Erofeev et al., 2015) times 100."""
        wrong = alphas - self.alpha
        changes = wrong.diff(dim=0).square().mean((1, 2)).sqrt()
        return float(wrong.abs().sum((1, 2)).mean()) / 1000, 100 * float(changes.mean())


def make_clip(front, alpha, behind, places, *, grain=2, quality=None, flicker=0.0, pan=0.0, seed=0):
    """Lay colours `front` with their `alpha` over `behind`, moved to each of `places` (x, y).

    `grain` is in 255ths, and `quality` is JPEG's. The masks' edges are off by about `flicker`
    pixels, differently in each frame. The background follows the subject by the share `pan`.
    """
    rng = np.random.default_rng(seed)
    layer = torch.dstack([front * alpha[..., None], alpha]).numpy()
    rough = ndimage.gaussian_filter(alpha.numpy(), 1.5)
    frames = []
    for x, y in places:
        moved = _moved(layer, x, y)
        pixels = moved[..., :3] + (1 - moved[..., 3:]) * _moved(behind.numpy(), pan * x, pan * y)
        noisy = pixels * 255 + rng.normal(0, grain, pixels.shape)
        levels = noisy.round().clip(0, 255).astype(np.uint8)
        if quality:
            file = io.BytesIO()
            Image.fromarray(levels).save(file, "JPEG", quality=quality)
            levels = np.array(Image.open(file))
        wobble = ndimage.gaussian_filter(rng.normal(size=(2, *rough.shape)), 8, axes=(1, 2))
        seen = np.indices(rough.shape) + wobble * flicker / wobble.std() - [[[y]], [[x]]]
        mask = ndimage.map_coordinates(rough, seen, order=1, mode="nearest") > 0.5
        frames.append((levels / 255, moved[..., 3], mask))
    return Clip(*(torch.from_numpy(np.stack(each)).float() for each in zip(*frames, strict=True)))


def _moved(image, x, y):
    planes = [
        ndimage.shift(plane, (y, x), order=1, mode="nearest") for plane in image.transpose(2, 0, 1)
    ]
    return np.dstack(planes).clip(0, 1)
