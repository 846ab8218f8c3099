"""Cropping to the subject and centring it on a canvas, as catalogues want."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ...core.errors import MattingError
from ..pictures.images import MAX_PIXELS


def check_canvas(canvas: tuple[int, int] | None, margin: int) -> None:
    if margin < 0:
        raise MattingError(f"The margin is {margin} pixels.", "Give 0 or more.")
    width, height = canvas or (2 * margin + 1,) * 2
    if min(width, height) <= 2 * margin:
        raise MattingError(
            f"A canvas of {width}x{height} with a margin of {margin} leaves no room for the "
            "subject.",
            "Make the canvas larger or the margin smaller.",
        )
    if width * height > MAX_PIXELS:
        raise MattingError(
            f"A canvas of {width}x{height} is over the limit of {MAX_PIXELS:,} pixels.",
            "Make it or the margin smaller.",
        )


def extent(inside: Tensor) -> tuple[int, int, int, int]:
    """Return the first column and row that hold anything, then the last."""
    columns, rows = (inside.any(dim).nonzero() for dim in (0, 1))
    return int(columns[0]), int(rows[0]), int(columns[-1]), int(rows[-1])


def area_of(region: Tensor, margin: int = 0) -> tuple[slice, slice]:
    """Return the rows and columns that hold a bool region and a margin, or all if it is empty."""
    if not region.any():
        return slice(None), slice(None)
    left, top, right, bottom = extent(region)
    rows = slice(max(0, top - margin), bottom + margin + 1)
    return rows, slice(max(0, left - margin), right + margin + 1)


def scaled_to_fit(colours: Tensor, alpha: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Make colours [H, W, 3] and alpha [H, W] as large as fits, keeping their shape."""
    scale = min(height / alpha.shape[0], width / alpha.shape[1])
    rows, columns = (max(1, round(side * scale)) for side in alpha.shape)
    if (rows, columns) == alpha.shape:
        return colours, alpha
    # Weighted by alpha, so that hidden colours do not bleed into the edge. Taking the clear share
    # along keeps a solid exactly 1.
    weight = alpha[..., None]
    scaled = resize_smoothly(torch.cat([colours * weight, weight, 1 - weight], 2), rows, columns)
    weighted, solid, clear = scaled.split([3, 1, 1], dim=2)
    return (weighted / solid.clamp(min=1e-12)).clamp_(max=1), (solid / (solid + clear))[..., 0]


def centred(values: Tensor, height: int, width: int) -> Tensor:
    """Put [H, W] or [H, W, C] in the middle of zeros that are at least as large."""
    rows, columns = height - values.shape[0], width - values.shape[1]
    sides = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    return pad(values, (0, 0) * (values.ndim - 2) + sides)


def resize_smoothly(image: Tensor, height: int, width: int) -> Tensor:
    """Resize [H, W, C] in 0..1 with antialiasing and no ringing."""
    planes = image.permute(2, 0, 1)[None]
    # On the CPU, because MPS cannot antialias in every torch.
    resized = interpolate(planes.cpu(), (height, width), mode="bilinear", antialias=True)
    resized = resized.to(planes.device)
    return resized[0].permute(1, 2, 0).clamp_(0, 1)
