"""The subject's own colours, without the screen that shows through it or shines on it."""

from __future__ import annotations

import torch
from torch import Tensor

from ..select.key import Key
from ..select.planes import LUMA, blurred, halved, ramp, spread, strips
from ..select.screen import Screen, excess

LUMA_DOUBT, HUE_DOUBT = 0.1, 1.0  # squared alphas at which a pixel tells half of its own colour
# The share of the screen's excess that counts as its light on a solid area. People avoid green
# clothes before a green screen, but wear denim before a blue one.
GREEN_SPILL, OTHER_SPILL = 0.3, 0.15
VIVID = 0.15  # a colour this far across the screen's hue is yellow or teal in its own right
LEEWAY = 0.01  # how much nearer to the screen's hue than the inside an edge may be


def despill(pixels: Tensor, small: Tensor, screen: Screen, key: Key) -> Tensor:
    """Return the straight colours [H, W, 3] under a key. `small` is the working copy [3, h, w]."""
    known = next((region for region in (key.solid, ~screen.bare) if region.any()), screen.bare)
    front = spread(small, known, 1)
    own = spread(_without_tint(small, screen), key.inside + 1e-3 * known, 2)
    edge = 1 - blurred(halved(key.inside[None].float(), 2), 4)

    colours = torch.empty_like(pixels)
    fields = screen.plate, front, torch.cat([own, edge])
    for rows, (behind, near, deep) in strips(*key.alpha.shape, *fields):
        alpha, seen = key.alpha[rows], pixels[rows].permute(2, 0, 1)
        unmixed = _unmix(seen, alpha, near, behind)
        clean = _without_tint(unmixed, screen)
        clean = clean.lerp_(_no_greener(unmixed, deep[:3], screen), deep[3])
        colours[rows] = clean.clamp_(0, 1).permute(1, 2, 0)
    return colours


def _unmix(seen: Tensor, alpha: Tensor, near: Tensor, behind: Tensor) -> Tensor:
    """Solve the mix for the subject. The fainter a pixel, the more it takes the colour nearby."""
    missing = seen - torch.lerp(behind, near, alpha)
    luma = torch.tensordot(LUMA, missing, 1)
    luma_gain, hue_gain = (
        alpha / (alpha**2 + each * (1 - alpha)) for each in (LUMA_DOUBT, HUE_DOUBT)
    )
    unmixed: Tensor = (near + luma * luma_gain).addcmul_(missing.sub_(luma), hue_gain)
    return unmixed.clamp_(0, 1).where(alpha < 1, seen)


def _without_tint(colours: Tensor, screen: Screen) -> Tensor:
    """Take out a faint cast. A strong one, or a vivid hue beside it, is the subject's own."""
    cast = excess(colours, screen.pure_axes).clamp_(min=0)
    spill = GREEN_SPILL if screen.pure_axes[0].argmax() == 1 else OTHER_SPILL
    faint = ramp(cast / excess(screen.colour, screen.pure_axes), 2 * spill, spill)
    across = torch.tensordot(screen.pure_axes[1], colours, 1).abs_()
    return _less(colours, cast * faint * ramp(across, 4 / 3 * VIVID, VIVID), screen)


def _no_greener(colours: Tensor, own: Tensor, screen: Screen) -> Tensor:
    """Let an edge lean to the screen's hue no more than the inside of the subject does."""
    towards, across = torch.tensordot(screen.pure_axes, colours, 1)
    own_towards, own_across = torch.tensordot(screen.pure_axes, own, 1)
    lean = (own_towards + LEEWAY) / (own_across.abs() + LEEWAY)
    lean = torch.maximum(lean.clamp_(max=1), ramp(across.abs(), VIVID, 2 * VIVID))
    limit = lean * across.abs() + excess(own, screen.pure_axes).clamp_(min=0)
    return _less(colours, (towards - limit).clamp_(min=0), screen)


def _less(colours: Tensor, amount: Tensor, screen: Screen) -> Tensor:
    """Lower the screen's own channels, which lowers the excess by as much."""
    return colours - (screen.pure_axes[0] > 0)[:, None, None] * amount
