"""A trimap for a product shot, whose subject is all that is not its plain backdrop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ...core.errors import MattingError
from ...core.text import counted
from ..pictures.resize import resize_nearest
from ..solver.pyramid import UNKNOWN

Array = NDArray[Any]

WORKING_SIDE = 1024  # a trimap needs no more
RIM = 0.02  # of the shorter side: where the backdrop is sampled
PLAIN_SHARE = 0.65  # of the rim must be backdrop; a bust or a hand covers the rest
MAX_NOISE = 0.025  # the rim's median distance from a smooth surface, above which it is a scene
NOISE_TO_TOLERANCE, MIN_TOLERANCE = 3, 0.03  # the least is above JPEG's ringing on white
SPECK = 0.002  # of the subject's area: smaller parts are dust, and smaller holes are highlights
GAP = 0.5  # of the strongest colour nearby: what is closer to the backdrop may be a gap in hair
EVEN = 0.25  # how much stronger a neighbour may be in an area of one colour
SHADOW_DEPTH = 0.45  # the most that a shadow darkens the backdrop
SHADOW_SLOPE = 0.03  # per pixel at the working size; only an object's outline is steeper
EDGE_SLOPE = 0.2  # of the tolerance: the faintest outline that is told from noise
EDGE_BLUR, EDGE_LOSS = 5, 1.45  # this blur flattens an outline by more than this, and a shadow less
SHADOW_NOTED = 0.05  # of the subject's area
FADING_NOTED = 0.05  # of the subject's outline
INK = 0.25  # what differs this much from the backdrop is not noise
OBJECT, LEAST_OBJECT = 1e-4, 12  # of the frame, and in pixels: this much ink is not dust
THIN_BEYOND = 6  # pixels from anything solid
WIRE_COVER = 0.35  # of its surroundings, at most; hair covers more
WIRE_ALPHA = 0.65  # a thin part that must be this opaque is taken as solid
LETTERS = 3  # a label has this many marks of ink
LABEL_SHARE = 1.5  # of the area of the rest of the subject, at most

FOUND = "The mask was found from the plain backdrop."
LEFT_OUT = "A soft shadow or glow was left out. If that is part of the subject, give a mask."
FADES = "The subject fades into the backdrop, so its outline is a guess. If wrong, give a mask."


def trimap_from_backdrop(pixels: Tensor) -> tuple[Tensor, tuple[str, ...]]:
    """Return a trimap [H, W] for pixels [H, W, 3], and notes. Refuse a photo of a scene."""
    height, width, _ = pixels.shape
    scale = min(1, WORKING_SIDE / max(height, width))
    size = max(1, round(height * scale)), max(1, round(width * scale))
    small = adaptive_avg_pool2d(pixels.permute(2, 0, 1), size).permute(1, 2, 0).cpu().numpy()

    backdrop, tolerance = _fit_backdrop(small)
    distance = np.abs(small - backdrop).max(axis=2)
    is_ink = distance > INK
    differs = (ndimage.median_filter(distance, 3) > tolerance) | is_ink  # that filter erases wires
    outside = _elected(~differs, _rim(size, 1))
    lighting = _Lighting.of(small, backdrop, tolerance)
    shadows = lighting.shadows(outside)
    inside = ~(outside | shadows)
    objects = _without_specks(is_ink, max(LEAST_OBJECT, OBJECT * is_ink.size))
    subject = _without_specks(inside, SPECK * inside.sum()) | _elected(inside, objects)
    holes = _without_specks(subject & ~differs, SPECK * subject.sum())
    holes = _elected(holes, np.sign(tolerance / 2 - distance))
    holes &= ~_labels(holes, is_ink, LABEL_SHARE * (subject & ~holes).sum())

    notes = [FOUND]
    if shadows.sum() > SHADOW_NOTED * subject.sum():
        notes.append(LEFT_OUT)
    if lighting.fading_share(subject) > FADING_NOTED:
        notes.append(FADES)
    if count := ndimage.label(holes)[1]:
        notes.append(
            f"The backdrop's colour shows in {counted(count, 'area')} inside the subject, now "
            "clear. If that is part of the subject, give a mask."
        )
    subject &= ~holes
    trimap = _trimap(subject, distance, tolerance)
    enlarged = resize_nearest(torch.from_numpy(trimap), height, width)
    _mark_solid(enlarged, _wires(trimap, subject), pixels, torch.from_numpy(backdrop))
    return enlarged, tuple(notes)


def _wires(trimap: Array, subject: Array) -> Tensor:
    """Mark the unknown around lone thin parts, which the solver loses unless some is solid."""
    is_thin = (trimap == UNKNOWN) & ~ndimage.maximum_filter(trimap == 1, 2 * THIN_BEYOND + 1)
    is_lone = ndimage.uniform_filter(subject.astype(np.float32), 21) < WIRE_COVER
    return torch.from_numpy(is_thin & is_lone)


def _mark_solid(trimap: Tensor, zone: Tensor, pixels: Tensor, backdrop: Tensor) -> None:
    """Set to 1 what is too unlike the backdrop to be clear. Zone and backdrop may be smaller."""
    height, width = trimap.shape
    rows, columns = resize_nearest(zone, height, width).nonzero(as_tuple=True)
    behind = backdrop[rows * len(backdrop) // height, columns * backdrop.shape[1] // width]
    furthest = torch.maximum(behind, 1 - behind)
    least_alpha = ((pixels[rows, columns].cpu() - behind).abs() / furthest).amax(dim=1)
    is_solid = least_alpha > WIRE_ALPHA
    trimap[rows[is_solid], columns[is_solid]] = 1


def _trimap(subject: Array, distance: Array, tolerance: float) -> Array:
    """Leave unknown the outline, and the fringe in which the backdrop shows between hairs."""
    clear = ~ndimage.maximum_filter(subject, 5)
    nearby, around = (ndimage.maximum_filter(distance, side) for side in (5, 21))
    is_even = nearby - distance < EVEN * distance + tolerance  # as a pale part beside a dark one is
    gaps = ~subject | (distance < tolerance) | ((distance < GAP * around) & ~is_even)
    fringe = _elected(ndimage.maximum_filter(gaps, 7), ~subject)
    solid = _without_specks(subject & ~fringe, SPECK * subject.sum())

    parts, count = ndimage.label(subject, np.ones((3, 3)))
    if count:  # a part that is thin all over is solid where it stands out most
        peaks = ndimage.maximum(np.where(solid, np.inf, distance), parts, np.arange(count + 1))
        solid |= subject & (distance >= 0.9 * peaks[parts])
    return np.where(solid, 1, np.where(clear, 0, UNKNOWN)).astype(np.float32)


def _fit_backdrop(pixels: Array) -> tuple[Array, float]:
    """Fit a quadratic surface (a gradient, a vignette) to the rim, ignoring what crosses it."""
    height, width, _ = pixels.shape
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=2).astype(np.float32)
    rim = _rim((height, width), max(1, round(RIM * min(height, width))))

    samples, at = pixels[rim], terms[rim]
    errors = np.abs(samples - np.median(samples, axis=0)).max(axis=1)
    for _ in range(6):
        best = errors <= np.quantile(errors, PLAIN_SHARE)
        weights = np.linalg.lstsq(at[best], samples[best], rcond=1e-2)[0]
        errors = np.abs(samples - at @ weights).max(axis=1)
    noise = float(np.quantile(errors, PLAIN_SHARE))
    if noise > MAX_NOISE:
        raise MattingError(
            "The image has no transparency and no plain backdrop, so matting needs a mask or a "
            "trimap. Give one, or give an SDMatte model."
        )
    return terms @ weights, max(MIN_TOLERANCE, NOISE_TO_TOLERANCE * noise)


@dataclass(frozen=True)
class _Lighting:
    """What tells the backdrop under more or less light from an object. All are bool [H, W]."""

    is_untinted: Array
    is_relit: Array
    is_edge: Array
    is_steep: Array

    @classmethod
    def of(cls, pixels: Array, backdrop: Array, tolerance: float) -> _Lighting:
        strength = np.maximum(np.linalg.norm(backdrop, axis=2), 1e-3)
        light = (pixels * backdrop).sum(axis=2) / strength**2
        is_untinted = np.abs(pixels - light[..., None] * backdrop).max(axis=2) < tolerance
        is_relit = is_untinted & (light > 1 - SHADOW_DEPTH) & (light < 1 / (1 - SHADOW_DEPTH))
        hue = backdrop.clip(min=0) + tolerance  # grey for a black backdrop
        change = ((pixels - backdrop) * hue).sum(axis=2) / hue.sum(axis=2)
        slope, blurred = (ndimage.gaussian_gradient_magnitude(change, s) for s in (1, EDGE_BLUR))
        is_edge = slope > np.maximum(EDGE_SLOPE * tolerance, EDGE_LOSS * blurred)
        return cls(is_untinted, is_relit, is_edge, is_edge | (slope > SHADOW_SLOPE))

    def shadows(self, outside: Array) -> Array:
        """Mark what is the backdrop's colour but darker or lighter, and fades into it."""
        # A pale product looks the same within, and may run into its shadow. But it has an outline.
        outline = ndimage.maximum_filter(self.is_edge & ndimage.maximum_filter(outside, 3), 7)
        fading = ndimage.maximum_filter(outside, 7) & ~outline
        smooth = self.is_relit & ~self.is_steep & ~outside
        return _elected(smooth, fading - 2.0 * outline)

    def fading_share(self, subject: Array) -> float:
        """Return how much of the subject's outline has the backdrop's hue and no edge."""
        outline = subject & ndimage.maximum_filter(~subject, 3)
        fading = outline & self.is_untinted & ~ndimage.maximum_filter(self.is_edge, 7)
        return float(fading.sum() / max(1, outline.sum()))


def _labels(holes: Array, is_ink: Array, largest_area: float) -> Array:
    """Mark the holes that have print in them, and so are labels of the backdrop's colour."""
    filled, count = ndimage.label(ndimage.binary_fill_holes(holes))
    marks, _ = ndimage.label(is_ink & (filled > 0), np.ones((3, 3)))
    _, firsts = np.unique(marks, return_index=True)
    letters = np.bincount(filled.ravel()[firsts[1:]], minlength=count + 1)
    found: Array = ((letters >= LETTERS) & (np.bincount(filled.ravel()) < largest_area))[filled]
    return found


def _rim(shape: tuple[int, ...], depth: int) -> Array:
    rim = np.ones(shape, bool)
    rim[depth:-depth, depth:-depth] = False
    return rim


def _without_specks(region: Array, least_area: float) -> Array:
    parts, _ = ndimage.label(region, np.ones((3, 3)))
    kept: Array = region & (np.bincount(parts.ravel()) >= least_area)[parts]
    return kept


def _elected(region: Array, votes: Array) -> Array:
    """Keep the parts of a region whose pixels' votes add up to more than 0."""
    parts, _ = ndimage.label(region)
    kept: Array = region & (np.bincount(parts.ravel(), votes.ravel()) > 0)[parts]
    return kept
