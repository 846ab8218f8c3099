"""A guess at alpha from colour alone, for pixels that are far from anything known.

Windows pass alpha on from pixel to pixel, and across a wide region such as a glass they lose hold
of its level. So each colour there is tried as a known background colour, as a known subject colour
and as a mix of every such pair. The better an explanation fits, the more its alpha counts.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...kernels.image.morphology import dilate

FAR_PIXELS = 32  # nearer to a known pixel, the windows need no help
BACKGROUND_SAMPLES, SUBJECT_SAMPLES = 128, 32
LEVELS = 32  # colours are rounded to this many a channel, and each is explained once
COLOURS_AT_ONCE = 64
NOISE = 0.03  # a distance between colours that tells nothing
DOUBT = 0.01  # the variance among the explanations' alphas that halves the trust in their mean


def sample_alpha(image: Tensor, trimap: Tensor, unknown: Tensor) -> tuple[Tensor, Tensor]:
    """Return an alpha [H, W] for `image` [H, W, 3], and the trust [H, W] in it, from 0 to 1.

    Where there is no guess, the alpha is the trimap's value and the trust is 0.
    """
    alpha, trust = trimap.clone(), torch.zeros_like(trimap)
    far = ~dilate(~unknown, FAR_PIXELS)
    if not far.any():
        return alpha, trust
    rim = dilate(unknown, 2)
    behind, front = image[rim & (trimap == 0)], image[rim & (trimap == 1)]
    if not (len(behind) and len(front)):
        return alpha, trust
    behind, front = _spread(behind, BACKGROUND_SAMPLES), _spread(front, SUBJECT_SAMPLES)
    colours, numbers = _palette(image[far])
    explained = [_explain(some, behind, front) for some in colours.split(COLOURS_AT_ONCE)]
    mean, variance = torch.cat(explained)[numbers].T
    alpha[far], trust[far] = mean, DOUBT / (DOUBT + variance)
    return alpha, trust


def _spread(colours: Tensor, count: int) -> Tensor:
    """Pick `count` of [n, 3] at even steps."""
    return colours[torch.arange(count, device=colours.device) * len(colours) // count]


def _palette(colours: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct rounded colours [m, 3] among [n, 3], and the number [n] of each's own."""
    places = LEVELS ** torch.arange(3, device=colours.device)
    levels = (colours.clamp(0, 1) * (LEVELS - 1)).round_().long()
    codes, numbers = (levels * places).sum(1).unique(return_inverse=True)
    return codes[:, None] // places % LEVELS / (LEVELS - 1), numbers


def _explain(colours: Tensor, behind: Tensor, front: Tensor) -> Tensor:
    """Return the mean and the variance [n, 2] of the alphas that explain `colours` [n, 3]."""
    from_behind, from_front = _squares(colours, behind), _squares(colours, front)
    start, end, length = from_behind[:, :, None], from_front[:, None], _squares(behind, front)
    # The nearest point on the line between a pair. It is the middle if the two look the same.
    mixes = ((start - end) / (2 * length + NOISE**2)).add_(0.5).clamp_(0, 1)
    misfits = torch.lerp(start, end, mixes).addcmul_(mixes * (mixes - 1), length)

    fits = _fit(misfits)
    clear, solid = (_fit(squares).mean(1) for squares in (from_behind, from_front))
    total = fits.mean((1, 2)) + clear + solid
    mean = ((fits * mixes).mean((1, 2)) + solid) / total
    mean_square = ((fits * mixes.square()).mean((1, 2)) + solid) / total
    return torch.stack([mean, mean_square - mean.square()], 1)


def _squares(colours: Tensor, others: Tensor) -> Tensor:
    """Return the squared distances [n, m] between [n, 3] and [m, 3]."""
    return (colours[:, None] - others).square().sum(2)


def _fit(squares: Tensor) -> Tensor:
    """Weigh squared misfits. The tail is long, since few colours were sampled."""
    return (squares + NOISE**2).reciprocal_().pow_(3)
