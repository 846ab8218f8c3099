"""The alpha of a subject in front of a screen.

Each pixel is a mix of the screen behind it, which is known, and of a colour like those of the solid
subject nearby. Its alpha is measured along the direction in which those two differ most surely
(Fisher's discriminant), so this is a colour-difference key whose weights change across the photo.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .detail import with_detail
from .planes import LUMA, blurred, resized, spread, strips
from .regions import Array, grown, holes_in, parts_with, shrunk
from .screen import LEAST_CHROMA, Screen, excess, saturation_of

# Shares of the screen's excess: a colour with less is solid, solid if broad, and solid if enclosed.
PURE, TINTED, GAP = 0.1, 0.5, 0.6
PALE = 0.15  # the share of the screen's saturation that a mix lacks, and a shadow does not
VEILED = 0.1  # if this much of a tinted area is plainly a mix, so is the rest
LEAST_VEIL = 0.02  # of the frame. A smaller mix says nothing about the colours that touch it
LEAST_TINTED = 0.002  # of the frame. A smaller or thinner tinted area is a tuft of hair
HAIR = 48  # pixels of the working copy: how far in from the bare screen it may show through
EDGE, BROAD = 3, 8  # pixels of the working copy: a sharp edge's width, and a soft one's
LUMA_NOISE, HUE_NOISE = 0.02, 0.06  # hue is stored at a lower resolution, so it bleeds at an edge
SUBJECT_SHADING, SCREEN_SHADING = 0.15, 0.1  # how much brighter or darker each may be than nearby
LEAST_HAZE, SEEN, WHITE = 0.02, 0.3, 0.94  # alphas: nothing, surely something, and solid


@dataclass(frozen=True, eq=False)
class Key:
    alpha: Tensor
    """[H, W], at the photo's size."""
    solid: Tensor
    """bool [h, w]: where the screen does not show."""
    inside: Tensor
    """bool [h, w]: the part of that which is too far from the screen to be mixed with it."""


def pull_key(
    pixels: Tensor,
    small: Tensor,
    screen: Screen,
    allowed: Tensor,
    held: Tensor,
    fill_holes: bool,
) -> Key:
    """Key pixels [H, W, 3], given their working copy [3, h, w].

    Of the bool regions [h, w], all outside `allowed` is clear, and all of `held` is solid.
    """
    smooth, axes = blurred(small), screen.axes
    cast = _share(smooth, screen.plate, screen.pure_axes)
    share = torch.minimum(cast, _share(smooth, screen.plate, axes))
    paler = 1 - saturation_of(smooth, axes) / saturation_of(screen.plate, axes)
    solid, veils = _solid_and_veils(share, paler, screen.bare)
    solid = (solid | held) & allowed
    if fill_holes:
        solid |= torch.from_numpy(holes_in(solid.numpy()))
    weights = _discriminant(small, screen.plate, solid if solid.any() else ~screen.bare)
    offset = -(weights * screen.plate).sum(0, keepdim=True)
    rough = blurred((weights * small).sum(0, keepdim=True) + offset)[0]
    visible = _visible(rough, paler, screen.bare, allowed) | solid
    limits = blurred(torch.stack([solid, visible]).float())

    alpha = torch.empty(pixels.shape[:2])
    for rows, (line,) in strips(*alpha.shape, torch.cat([weights, offset])):
        alpha[rows] = (line[:3] * pixels[rows].permute(2, 0, 1)).sum(0).add_(line[3])
    alpha = with_detail(alpha, pixels)
    haze = _haze(alpha, screen.bare)
    for rows, ((least, most),) in strips(*alpha.shape, limits):
        cleared = torch.minimum(alpha[rows] / WHITE, 2 * (alpha[rows] - haze))
        alpha[rows] = cleared.clamp_(least, most)
    tinged = shrunk(((cast > 0) & ~screen.bare).numpy(), EDGE - 1)
    veils = parts_with(tinged, veils, LEAST_VEIL * veils.size)  # now with their opaque folds
    inside = shrunk(solid.numpy() & ~veils, BROAD)
    return Key(alpha, solid, torch.from_numpy(inside) | held)


def _share(colours: Tensor, plate: Tensor, axes: Tensor) -> Tensor:
    return excess(colours, axes) / excess(plate, axes).clamp_(min=LEAST_CHROMA)


def _solid_and_veils(share: Tensor, paler: Tensor, bare: Tensor) -> tuple[Tensor, Array]:
    """Mark what is opaque, and the broad areas that the screen shows through.

    Denim before a blue screen has the colour of a white veil, but a veil also has thinner places.
    """
    pure, tinted = (share < PURE).numpy(), (share < TINTED).numpy()
    is_veiled = shrunk(~tinted & (paler > PALE).numpy(), EDGE)
    veils = parts_with(shrunk(~pure & (paler > PALE).numpy(), EDGE), is_veiled - VEILED)
    solid = shrunk(pure, EDGE)
    broad = shrunk(tinted, BROAD) & ~grown(veils, EDGE) & ~solid
    solid |= parts_with(broad, shrunk(broad, EDGE + 1), LEAST_TINTED * broad.size)
    between_hairs = grown(bare.numpy(), HAIR) & (share > PURE).numpy()
    gaps = parts_with(~solid, veils | between_hairs | (bare | (share > GAP)).numpy())
    return torch.from_numpy(~gaps), veils


def _discriminant(pixels: Tensor, plate: Tensor, solid: Tensor) -> Tensor:
    """Return [3, h, w]: weights that turn a pixel's difference from the plate into its alpha."""
    products = (pixels[:, None] * pixels).flatten(0, 1)
    moments = blurred(spread(torch.cat([pixels, products]), solid, 2), 2).permute(1, 2, 0)
    front = moments[..., :3]
    behind = resized(plate, front.shape[:2]).permute(1, 2, 0)
    to_hue = torch.eye(3) - LUMA
    doubt = moments[..., 3:].unflatten(2, (3, 3)) + (SUBJECT_SHADING**2 - 1) * _outer(front)
    doubt += SCREEN_SHADING**2 * _outer(behind) + LUMA_NOISE**2 + HUE_NOISE**2 * to_hue @ to_hue.T
    direction = torch.linalg.solve(doubt, front - behind)
    direction /= (direction * (front - behind)).sum(2, keepdim=True).clamp_(min=1e-3)
    direction, front = (resized(each.permute(2, 0, 1), solid.shape) for each in (direction, front))
    return direction / (direction * (front - plate)).sum(0).clamp_(min=0.25)


def _outer(colours: Tensor) -> Tensor:
    return colours[..., None] * colours[..., None, :]


def _visible(alpha: Tensor, paler: Tensor, bare: Tensor, allowed: Tensor) -> Tensor:
    """Mark all that hangs together with something that is clearly not screen. Creases do not."""
    seeds = ((alpha > SEEN) & (paler > PALE) & allowed).numpy()
    is_mixed = grown(seeds, BROAD) | (paler > _haze(paler, bare)).numpy()
    faint = ((alpha > _haze(alpha, bare)) & allowed).numpy() & is_mixed
    visible = grown(parts_with(grown(faint, 1), seeds), 1)
    return torch.from_numpy(visible) & allowed


def _haze(alpha: Tensor, bare: Tensor) -> float:
    """Return the alpha that grain reaches on the bare screen."""
    rows, columns = bare.nonzero()[::7].T
    height, width = alpha.shape
    sample = alpha[rows * height // bare.shape[0], columns * width // bare.shape[1]]
    return max(LEAST_HAZE, 4 * float(sample.abs().median()))
