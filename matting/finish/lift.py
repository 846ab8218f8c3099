"""A network's small alpha at the photo's own size, with the detail that only the photo has.

Near any one place, alpha is close to a linear function of colour, and the same function holds at
every scale. So it is fitted where both are known, between the small alpha and a shrunken photo,
and applied to the photo itself. Only the fine detail of the two is fitted. Where the alpha is
smooth, as in glass or a shadow, the photo's texture therefore stays out of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from ...core.progress import Progress, no_progress, portion
from ...kernels.image.patches import Patches, batches, mixed_patches
from ..pictures.resize import resize_bilinear, shrink_area

# An area that stays this near to 0 or 1 becomes exactly that, and one further than twice as much
# is left alone. Networks give 0.99 for a solid, and glass at 0.05 must stay.
HAZE = 0.025
SOFTNESS_COST = 4  # blurring also hides noise, so a softer shrinking must fit clearly better
SOFTENINGS = (0, 0.06, 0.15, 0.25)
WINDOW_BLURS = 2  # each widens the window of the fit by a pixel on every side
RIDGE = 3e-6  # colour detail of a smaller variance than this is rounding
MAX_GAIN = 6  # over the bilinear alpha, so that nothing appears where the network saw nothing
CORRECTIONS = 2  # more would remove more noise, but bring back the network's own errors


class Shrinking(NamedTuple):
    """One way in which the photo may have been shrunk for the network."""

    resize: Callable[[Tensor, int, int], Tensor]
    softening: float = 0.0  # the outer weights of a three-pixel blur after that

    def apply(self, image: Tensor, like: Tensor) -> Tensor:
        """Shrink [H, W, C] to the height and width of `like`."""
        return _soften(self.resize(image, *like.shape[:2]), self.softening)


SHRINKINGS = Shrinking(resize_bilinear), *(Shrinking(shrink_area, blur) for blur in SOFTENINGS)


def lift_alpha(
    alpha: Tensor,
    pixels: Tensor,
    progress: Progress = no_progress,
    *,
    shrinkings: Sequence[Shrinking] = SHRINKINGS,
) -> Tensor:
    """Resize `alpha` [h, w], of any aspect, to the photo [H, W, 3]. All are float32 in 0..1.

    The result [H, W] is on the alpha's device. Areas within `HAZE` of 0 or 1 become exactly that.
    All `shrinkings` are tried, so a caller who knows how the alpha was made saves time with one.
    """
    height, width, _ = pixels.shape
    small = shrink_area(_clear_haze(alpha), min(height, len(alpha)), min(width, alpha.shape[1]))
    small = small.clamp_(0, 1).contiguous()
    if small.shape == (height, width):
        progress(1.0)
        return small
    pixels = pixels.to(alpha.device).contiguous()
    planes, shrinking = _best_fit(small, pixels, shrinkings, portion(progress, 0, 0.5))

    lifted = resize_bilinear(small, height, width)[..., None]
    band = list(batches(mixed_patches(lifted[..., 0]), halo=0))
    for done, patches in enumerate(band):
        progress(0.5 + 0.25 * done / len(band))
        plane, smooth = patches.read_enlarged(planes, height, width), patches.read(lifted)
        sharp = (plane[:3] * patches.read(pixels)).sum(0, keepdim=True).add_(plane[3])
        sharp.clamp_(1 - MAX_GAIN * (1 - smooth), MAX_GAIN * smooth)
        patches.write(lifted, sharp.clamp_(0, 1))
    for done in range(CORRECTIONS):
        _correct(lifted, small[..., None], shrinking, band)
        progress(0.75 + 0.25 * (done + 1) / CORRECTIONS)
    return lifted[..., 0]


def _clear_haze(alpha: Tensor) -> Tensor:
    """Faint pixels beside stronger ones are the rim of an edge or a hair, and are kept."""

    def kept(distance: Tensor) -> Tensor:
        return (max_pool2d(distance[None], 3, 1, 1)[0] / HAZE - 1).clamp_(0, 1)

    alpha = alpha * kept(alpha)
    return torch.ones_like(alpha).lerp_(alpha, kept(1 - alpha))


def _best_fit(
    small: Tensor, pixels: Tensor, shrinkings: Sequence[Shrinking], progress: Progress
) -> tuple[Tensor, Shrinking]:
    """Return the planes for the shrinking with which the photo best explains the alpha."""
    resizes = {shrinking.resize for shrinking in shrinkings}
    resized = {resize: resize(pixels, len(small), small.shape[1]) for resize in resizes}

    def fits() -> Iterator[tuple[float, Tensor, Shrinking]]:
        for done, shrinking in enumerate(shrinkings):
            progress(done / len(shrinkings))
            planes, misfit = _fit(small, _soften(resized[shrinking.resize], shrinking.softening))
            yield misfit * (1 + SOFTNESS_COST * shrinking.softening), planes, shrinking

    return min(fits(), key=lambda fit: fit[0])[1:]


def _fit(small: Tensor, colours: Tensor) -> tuple[Tensor, float]:
    """Fit alpha [h, w] to colours [h, w, 3] around each pixel.

    Return the planes [h, w, 4], as three slopes and an offset, and the detail left unexplained.
    """
    both = torch.cat([colours, small[..., None]], dim=2)
    planes = pad(small[..., None], (3, 0))
    misfit = small.new_zeros(())
    for patches in batches(mixed_patches(small), halo=WINDOW_BLURS + 1):
        values = patches.read(both)
        detail = values[:, 1:-1, 1:-1] - _blur(values, 1 / 4)
        moments = detail[:, None] * detail  # [4, 4, rows, columns, patches]
        for _ in range(WINDOW_BLURS):
            moments = _blur(moments, 1 / 3)
        slopes, unexplained = _regress(moments)
        slopes *= (1 - unexplained / (moments[3, 3] + 1e-12)).clamp_(0, 1)  # a poor fit is chance
        core = values[:, patches.halo : -patches.halo, patches.halo : -patches.halo]
        offset = core[3:] - (slopes * core[:3]).sum(0)
        patches.write(planes, torch.cat([slopes, offset]))
        misfit += unexplained.sum()
    return planes, float(misfit)


def _regress(moments: Tensor) -> tuple[Tensor, Tensor]:
    """Return the slopes [3, ...] of alpha on colour, and the variance that they leave."""
    matrix = moments.clone()
    for colour in range(3):  # Gauss-Jordan, on every pixel at once
        matrix[colour, colour] += RIDGE
        row = matrix[colour] / matrix[colour, colour]
        matrix -= matrix[:, colour, None] * row
        matrix[colour] = row
    return matrix[:3, 3], matrix[3, 3]


def _correct(lifted: Tensor, small: Tensor, shrinking: Shrinking, band: list[Patches]) -> None:
    """Move the partly transparent pixels of `lifted` so that it shrinks to `small` again."""
    height, width, _ = lifted.shape
    freedom = (1 - lifted).mul_(lifted)
    push = (small - shrinking.apply(lifted, small)) / (shrinking.apply(freedom, small) + 1e-3)
    for patches in band:
        values = patches.read(lifted)
        values.addcmul_(values * (1 - values), patches.read_enlarged(push, height, width))
        patches.write(lifted, values.clamp_(0, 1))


def _soften(image: Tensor, weight: float) -> Tensor:
    """Blur [h, w, C] and keep its size."""
    if weight == 0:
        return image
    padded = pad(image.permute(2, 0, 1), (1, 1, 1, 1), mode="replicate").permute(1, 2, 0)
    return _blur(padded, weight).contiguous()


def _blur(values: Tensor, weight: float) -> Tensor:
    """Blur [..., rows, columns, any] with these outer weights, losing a pixel on every side."""
    for dim in (-3, -2):
        before, middle, after = (values.narrow(dim, at, values.shape[dim] - 2) for at in range(3))
        values = middle.lerp((before + after).mul_(0.5), 2 * weight)
    return values
