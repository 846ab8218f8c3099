"""Seeded synthetic photos of any size, whose true alpha and foreground are known.

The scene is laid out in shares of the frame, so one seed gives much the same picture at any size.
"""

import io
import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate

SUBJECTS = ("strands", "fur", "solid", "glass")
HAIRS = {"strands": (400, 0.2), "fur": (1000, 0.06)}  # how many, and the longest one's length


@dataclass(frozen=True)
class Composite:
    """All float32 in 0..1."""

    pixels: Tensor  # [H, W, 3], rounded to 8 bits
    alpha: Tensor  # [H, W]
    foreground: Tensor  # [H, W, 3], given everywhere

    def trimap(self, margin=6):
        """Return [H, W], 0.5 within `margin` pixels of a partly transparent one."""
        partial = ((self.alpha > 0) & (self.alpha < 1)).numpy()
        unknown = torch.from_numpy(ndimage.maximum_filter(partial, 2 * margin + 1))
        return torch.where(unknown, 0.5, self.alpha)

    def rough_mask(self):
        """Return [H, W] of 0 and 1: a smoothed outline, like a segmenter's."""
        smooth = self.alpha.numpy()
        for _ in range(2):
            smooth = ndimage.uniform_filter(smooth, min(smooth.shape) // 80 * 2 + 1)
        return torch.from_numpy(smooth > 0.5).float()

    def colour_error(self, foreground):
        """Return the alpha-weighted mean absolute error over the partly transparent pixels."""
        partial = (self.alpha > 0) & (self.alpha < 1)
        errors = (foreground[partial] - self.foreground[partial]).abs().mean(dim=1)
        return float((errors * self.alpha[partial]).sum() / self.alpha[partial].sum())


def make_composite(height, width, subject="strands", seed=0, texture=1.0, clutter=60):
    """Lay one of `SUBJECTS` over a backdrop with `clutter` hard-edged shapes.

    `texture` scales the grain of both layers: 0 is flat colour, and 1 is about a photograph's.
    """
    rng = np.random.default_rng(seed)
    alpha = _alpha(height, width, subject, rng)
    front, back = rng.uniform(0.15, 0.85, (2, 3))
    while np.linalg.norm(front - back) < 0.45:
        front, back = rng.uniform(0.15, 0.85, (2, 3))
    foreground = _layer(height, width, front, texture, 0, rng)
    pixels = _layer(height, width, back, texture, clutter, rng).lerp_(foreground, alpha[..., None])
    return Composite(pixels.mul_(255).round_().div_(255), alpha, foreground)


def as_camera_jpeg(pixels: Tensor, noise: float = 0.02, quality: int = 80) -> Tensor:
    """Return [H, W, 3] with sensor noise, after a trip through JPEG with halved chroma."""
    grain = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
    levels = grain.mul_(noise).add_(pixels).clamp_(0, 1).mul_(255).round_().byte()
    file = io.BytesIO()
    Image.fromarray(levels.numpy()).save(file, "JPEG", quality=quality)
    with Image.open(file) as image:
        return torch.from_numpy(np.array(image)).float().div_(255)


def _alpha(height, width, subject, rng):
    side = min(height, width)
    lobes = [(count, rng.uniform(0, 0.03), rng.uniform(0, math.tau)) for count in (2, 3, 5)]

    def radius(angle):
        return side * (0.28 + sum(depth * (n * angle + turn).cos() for n, depth, turn in lobes))

    y = torch.arange(height)[:, None] - (height - 1) / 2
    x = torch.arange(width) - (width - 1) / 2
    inside = radius(torch.atan2(y, x)) - torch.hypot(y, x)  # pixels from the outline
    alpha = (inside / 1.5 + 0.5).clamp_(0, 1)
    if subject == "glass":
        rim = (inside / (-0.02 * side)).clamp_(max=0).exp_()
        highlight = ((x / side + 0.1) / 0.02).square().neg().exp()
        return alpha * (0.2 + 0.7 * rim + 0.5 * highlight).clamp_(max=0.95)
    if subject == "solid":
        return alpha
    return alpha.lerp_(torch.ones(()), _hair(height, width, radius, *HAIRS[subject], rng))


def _hair(height, width, radius, count, longest, rng):
    """Return the coverage [H, W] of curved, tapering hairs that grow from the outline."""
    side = min(height, width)
    angle, length, lean, curl, girth = torch.from_numpy(rng.random((5, count, 1, 1))).float()
    angle, length = angle * math.tau, (0.3 + 0.7 * length) * longest * side
    thickest = max(1.0, side / 700)
    steps, lanes = math.ceil(1.5 * longest * side) + 1, math.ceil(1.5 * thickest)
    along = torch.linspace(0, 1, steps)[:, None]
    heading = angle + (lean - 0.5) * 1.2 + (curl - 0.5) * 1.5 * along  # [count, steps, 1]
    thickness = thickest * (0.4 + 0.6 * girth) * (1 - along**3)
    across = ((torch.arange(lanes) + 0.5) / lanes - 0.5) * thickness  # [count, steps, lanes]
    root, stride = radius(angle) - 0.005 * side, length / steps
    y = root * angle.sin() + stride * heading.sin().cumsum(1) + across * heading.cos()
    x = root * angle.cos() + stride * heading.cos().cumsum(1) - across * heading.sin()
    y, x = y + (height - 1) / 2, x + (width - 1) / 2
    coverage = torch.zeros(height * width)
    for row, column in product((y.floor(), y.floor() + 1), (x.floor(), x.floor() + 1)):
        area = stride * thickness / lanes * (1 - (y - row).abs()) * (1 - (x - column).abs())
        seen = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        coverage.index_add_(0, (row.long() * width + column.long())[seen], area[seen])
    return coverage.view(height, width).clamp_(max=1)


def _layer(height, width, colour, texture, shapes, rng):
    """Return [H, W, 3]: a colour, shapes of other colours, and grain at every scale."""
    canvas = Image.new("RGB", (width, height), tuple(int(255 * c) for c in colour))
    for _ in range(shapes):
        corners = (rng.random(2) + rng.normal(0, 0.08, (3, 2))) * (width, height)
        shade = (colour + rng.normal(0, 0.15) + rng.normal(0, 0.08, 3)).clip(0, 1)
        ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), tuple(int(255 * c) for c in shade))
    generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
    grain = torch.zeros(1, 3, 1, 1)
    cells = 4
    while cells < max(height, width):
        size = [math.ceil(cells * side / max(height, width)) for side in (height, width)]
        strength = texture * 0.06 * (4 / cells) ** 0.25
        grain = interpolate(grain, size, mode="bilinear")
        grain.add_(torch.randn(1, 1, *size, generator=generator), alpha=strength)
        grain.add_(torch.randn(1, 3, *size, generator=generator), alpha=0.3 * strength)
        cells *= 2
    grain = interpolate(grain, (height, width), mode="bilinear")[0].permute(1, 2, 0)
    return torch.from_numpy(np.array(canvas)).float().div_(255).add_(grain).clamp_(0, 1)
