"""Subjects in front of green and blue screens, with an exact alpha and exact colours."""

import numpy as np
import torch
from scipy import ndimage

from weightsmith.tests.matting.composites import Composite, as_camera_jpeg

GREEN, BLUE = (0.16, 0.68, 0.27), (0.1, 0.27, 0.78)


def cloth(height, width, colour, seed=0):
    """Return [H, W, 3]: a screen with hanging folds, a pale hot spot and dim corners."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width] / max(height, width)
    light = np.ones_like(x)
    for _ in range(9):
        across = x - rng.random() * x.max() + rng.normal(0, 0.2) * y + 0.01 * np.sin(9 * y)
        across /= rng.uniform(0.006, 0.04)
        light *= 1 + rng.uniform(0.2, 0.6) * across * np.exp(-(across**2))
    spot = np.exp(-((x - rng.random() * x.max()) ** 2 + (y - rng.random() * y.max()) ** 2) / 0.2)
    screen = (light * (0.6 + 0.45 * spot))[..., None] * colour + 0.1 * spot[..., None] ** 2
    return torch.from_numpy(screen).float().clamp(0, 1)


def on_screen(foreground, alpha, colour=GREEN, seed=0):
    """Lay a subject over cloth that spills on its rim, and add blur, grain and JPEG."""
    rim = 1 - ndimage.gaussian_filter(alpha.numpy(), max(alpha.shape) / 120)
    tint = torch.tensor(colour) - min(colour)
    lit = foreground + 0.5 * torch.from_numpy(rim)[..., None] * tint * foreground.mean(2, True)
    mixed = cloth(*alpha.shape, colour, seed).lerp(lit, alpha[..., None])
    pixels, alpha = (
        torch.from_numpy(ndimage.gaussian_filter(values.numpy(), 0.5, axes=(0, 1)))
        for values in (mixed, alpha)
    )
    return Composite(as_camera_jpeg(pixels, noise=0.012, quality=90), alpha, foreground)


def leftover(colours, alpha, channel=1):
    """Return by how many levels of 255 a channel tops the others, over black."""
    others = [each for each in range(3) if each != channel]
    cast = (colours[..., channel] - colours[..., others].amax(2)).clamp(min=0) * alpha
    return 255 * cast
