"""The subject on a plain backdrop, found with no network.

The backdrop is all that can be reached from the frame without leaving its hue or crossing an edge,
which takes in soft shadows. That is right where the outline that results and the photo's edges
agree. If they do not, the photo is refused. Lengths are pixels of the working copy.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...core.errors import MattingError
from ...core.text import counted
from ..pictures.resize import resize_nearest
from ..solver.pyramid import UNKNOWN
from .planes import working_copy
from .regions import Array, grown, holes_in, one_per_part, parts_with, rim, shrunk
from .screen import LEAST_EXCESS

PLAIN_SHARE = 0.65  # of the frame's rim must be backdrop; a bust or a hand covers the rest
TOLERANCE, MAX_TOLERANCE = 0.03, 0.075  # above JPEG's ringing; and where grain ends and a scene is
DISTINCT = 0.25  # a difference in colour that is neither grain nor a faint outline
SHADE = 0.55  # the least of the backdrop's light that is left in a soft shadow
BLUR = 5  # an edge is sharper than this, and a shadow is softer
HAIR = 80  # how far in from a strand the backdrop may show through
SPECK = 1e-4  # of the frame
DOUBT = 0.1  # of the outline may disagree with the edges

ADVICE = "It needs a mask or a trimap, or the segmenter: download sam2.1-tiny and use that."
NOT_PLAIN = "The image has no transparency and no plain backdrop."
NOT_DISTINCT = "The subject cannot be told from its backdrop or its shadow by colour."
SHADOWED = "The cut-out has a pale outline. If that is a shadow, use the segmenter, sam2.1-tiny."
SCREEN = "The backdrop's colour may be left in hair. For a green or blue screen, use the key."


def trimap_from_backdrop(pixels: Tensor, fill_holes: bool) -> tuple[Tensor, tuple[str, ...]]:
    """Return a trimap [H, W] for pixels [H, W, 3], and notes. Refuse what would be a guess."""
    height, width, _ = pixels.shape
    photo = _Comparison(working_copy(pixels).numpy())

    outside = photo.outside()
    holes = photo.holes(outside) & (not fill_holes)
    subject = parts_with(~(outside | holes), photo.distance * ~photo.is_bare, photo.speck)
    solid = photo.solid(subject, outside)
    if photo.disagreement(subject, solid) > DOUBT:
        raise MattingError(NOT_DISTINCT, ADVICE)

    seen = subject & ~photo.is_bare
    trimap = np.select([solid, subject & grown(seen, 2)], [1, UNKNOWN], 0).astype(np.float32)
    enlarged = resize_nearest(torch.from_numpy(trimap), height, width)
    is_lone = ndimage.uniform_filter(seen.astype(np.float32), 4 * BLUR) < 0.4
    is_opaque = photo.distance * solid.sum() > photo.distance[solid].sum()  # unlike hair
    photo.mark_thin_parts(enlarged, pixels, subject & (is_lone | is_opaque) & ~grown(solid, BLUR))

    notes = []
    border = solid & ~shrunk(solid, 1)
    if (border & photo.is_plain & (photo.distance < photo.peak / 2)).sum() > DOUBT * border.sum():
        notes.append(SHADOWED)
    if photo.is_screen and (seen & ~grown(solid, BLUR) & ~is_opaque).sum() > photo.speck:
        notes.append(SCREEN)
    if count := ndimage.label(holes & holes_in(solid))[1]:  # those between hairs are no surprise
        notes.append(
            f"The backdrop's colour shows in {counted(count, 'area')} inside the subject, now "
            "clear. If that is part of the subject, turn on fill holes."
        )
    return enlarged, tuple(notes)


class _Comparison:
    """A photo compared with its backdrop. Regions are bool [H, W]."""

    def __init__(self, pixels: Array) -> None:
        border = rim(pixels.shape[:2], max(1, min(pixels.shape[:2]) // 50))
        self.backdrop, self.tolerance = fit_backdrop(pixels, border)
        if self.tolerance > MAX_TOLERANCE:
            raise MattingError(NOT_PLAIN, f"{ADVICE} For a green or blue screen, use the key.")
        self.speck = SPECK * pixels[..., 0].size
        self.change = (pixels - self.backdrop).mean(axis=2)
        self.distance = np.abs(pixels - self.backdrop).max(axis=2)
        self.peak = ndimage.maximum_filter(self.distance, 4 * BLUR + 1)
        self.is_bare = self.distance < self.tolerance
        self.is_edge = self._edges(self.change)

        # Adding the tolerance gives a black backdrop a hue, which is grey.
        smooth = ndimage.gaussian_filter(pixels, (1, 1, 0)) + self.tolerance
        hue = self.backdrop.clip(min=0) + self.tolerance
        light = (smooth * hue).sum(axis=2) / (hue * hue).sum(axis=2)
        self.is_untinted = np.abs(smooth - light[..., None] * hue).max(axis=2) < self.tolerance
        self.is_plain = self.is_untinted & (light > SHADE) & (light < 1 / SHADE)
        self.is_open = self.is_plain & ~self.is_edge

    @property
    def is_screen(self) -> bool:
        """Whether the backdrop is a vivid green or blue."""
        red, green, blue = self.backdrop.mean(axis=(0, 1))
        return bool(max(green - max(red, blue), blue - max(red, green)) > LEAST_EXCESS)

    def outside(self) -> Array:
        """Flood in from the frame, but not through a crack in an outline."""
        flooded = parts_with(shrunk(self.is_open, 2), self.is_bare & rim(self.is_bare.shape))
        outside: Array = self.is_open & grown(flooded, 3)
        return outside

    def holes(self, outside: Array) -> Array:
        """Mark the enclosed areas of the backdrop's colour. One with lettering is a label."""
        votes = np.sign(self.tolerance / 2 - self.distance)
        least = max(self.speck, BLUR**2)
        areas = parts_with(self.is_open & ~outside, votes, least)
        enclosed = holes_in(areas)
        labels = areas & parts_with(areas | enclosed, one_per_part(enclosed & ~self.is_plain), 1)
        slits = grown(shrunk(self.is_bare, 1), 1) & ~outside  # too narrow to be clear of edges
        bare = parts_with(areas | slits, votes, least)
        holes: Array = bare & ~parts_with(bare, labels)
        return holes

    def solid(self, subject: Array, outside: Array) -> Array:
        """Leave out the outline, and the fringe in which the backdrop shows between hairs."""
        seen = subject & ~self.is_bare
        body = grown(shrunk(seen | holes_in(seen), 3), 6)
        strands = seen & ~body & (self.distance > 3 * self.tolerance)
        gaps = ~seen | (self.distance < self.peak / 2)
        fringe = parts_with(grown(gaps, 3) & grown(strands, HAIR), ~subject)
        is_full = shrunk(self.distance > np.maximum(0.9 * self.peak, DISTINCT), 1)  # a dark trim
        is_deep = shrunk(subject, 3) & ~grown(outside, BLUR)
        rest = subject & ~fringe
        solid: Array = parts_with(rest, rest, self.speck) & (is_deep | is_full)
        return solid

    def disagreement(self, subject: Array, solid: Array) -> float:
        """Return the length of outline with no edge, and of edges with no subject, as a share."""
        outline, beside = subject & ~shrunk(subject, 1), grown(solid, 2 * BLUR)
        fading = outline & beside & self.is_untinted & ~grown(self.is_edge, 2)
        # A whisker is a line that grows from the subject. Any other faint edge was overrun.
        steps = self._edges(ndimage.grey_closing(ndimage.grey_opening(self.change, 7), 7))
        whiskers = parts_with(grown(subject | self.is_edge, BLUR), solid) & ~steps
        explained = beside | whiskers | (self.peak > DISTINCT) | rim(solid.shape, BLUR)
        overrun = (self.is_edge & ~explained).sum() / 3  # an edge is about this wide
        return float((fading.sum() + overrun) / max(1, outline.sum()))

    def mark_thin_parts(self, trimap: Tensor, pixels: Tensor, zone: Array) -> None:
        """Make lone thin parts solid along their middle, at full size, or the solver loses them."""
        height, width = trimap.shape
        rows, columns = resize_nearest(torch.from_numpy(zone), height, width).nonzero().T
        at = (rows * len(zone) // height).numpy(), (columns * zone.shape[1] // width).numpy()
        distance = np.abs(pixels[rows, columns].cpu().numpy() - self.backdrop[at]).max(axis=1)
        nearby_peak = ndimage.maximum_filter(self.distance, BLUR)[at]
        is_middle = torch.from_numpy(distance > np.maximum(0.9 * nearby_peak, DISTINCT))
        trimap[rows[is_middle], columns[is_middle]] = 1

    def _edges(self, change: Array) -> Array:
        """Mark slopes that are steep, or stand out from those around them, and are no speck."""
        slope = ndimage.gaussian_gradient_magnitude(change, 1)
        around = ndimage.gaussian_filter(slope, BLUR)
        edges = slope > np.clip(1.5 * around, self.tolerance / BLUR, self.tolerance)
        return parts_with(edges, edges, max(self.speck, BLUR**2))


def fit_backdrop(pixels: Array, region: Array) -> tuple[Array, float]:
    """Fit a quadratic surface (a gradient, a vignette) to a region, ignoring what crosses it.

    Return it with the difference that counts as none. Above `MAX_TOLERANCE`, it is not plain.
    """
    height, width, _ = pixels.shape
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=2).astype(np.float32)
    samples, at = pixels[region], terms[region]
    errors = np.abs(samples - np.median(samples, axis=0)).max(axis=1)
    for _ in range(6):
        best = errors <= np.quantile(errors, PLAIN_SHARE)
        weights = np.linalg.lstsq(at[best], samples[best], rcond=1e-2)[0]
        errors = np.abs(samples - at @ weights).max(axis=1)
    return terms @ weights, max(TOLERANCE, 3 * float(np.quantile(errors, PLAIN_SHARE)))
