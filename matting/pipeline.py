"""`matte`: a photo and a prompt to a cut-out, with SDMatte or with the built-in solver."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..core.errors import MattingError
from ..core.progress import Progress, no_progress
from ..kernels.devices import enough_memory, resolve_device
from .closed_form import solve_alpha
from .cutout import Cutout
from .hints import Hint, check_hint
from .images import ImageLike, load_photo
from .options import DEFAULT_SIZE, PROMPT_KINDS, check_choice, check_seed, check_size
from .resize import resize_bilinear
from .trimap import trimap_from_mask

if TYPE_CHECKING:
    from .sdmatte.model import SDMatte


def matte(
    image: ImageLike,
    *,
    model: SDMatte | None = None,
    mask: ImageLike | None = None,
    trimap: ImageLike | None = None,
    box: Sequence[float] | None = None,
    points: Sequence[Sequence[float]] | None = None,
    prompt: str = "mask",
    size: int = DEFAULT_SIZE,
    transparent: bool = False,
    caption: str = "",
    refine: bool = True,
    seed: int = 0,
    device: torch.device | str | None = None,
    progress: Progress = no_progress,
) -> Cutout:
    """Cut the subject out of one image.

    Images and masks are paths, PIL images, or arrays or tensors [H, W] or [H, W, C] (floats in
    0..1, or uint8). Give one prompt: a rough `mask`, a `trimap` in which any grey is unknown, a
    `box` (x0, y0, x1, y1) or `points` [(x, y), ...] in pixels.

    Without a `model`, the solver needs a mask or a trimap, and runs on `device` (by default the
    image's). With one, no prompt means the whole frame, and a mask or a trimap is turned into the
    kind that `prompt` names; `seed` then places the points. `refine=False` gives the network's own
    alpha, which does not keep a trimap's known regions.
    """
    if isinstance(model, (str, os.PathLike)):
        raise MattingError("The model is a path. Give what load_sdmatte returns for it.")
    check_choice("prompt", prompt, PROMPT_KINDS)
    check_size(size)
    check_seed(seed)
    photo = load_photo(image)
    height, width, _ = photo.pixels.shape
    hint = check_hint(height, width, mask, trimap, box, points)
    notes = list(hint.notes)

    if refine and hint.region is not None and not hint.region.any():
        alpha = torch.zeros(height, width)
    elif model is None:
        if caption or transparent or prompt != "mask":
            notes.append("Caption, transparent and prompt are for SDMatte, and were not used.")
        with enough_memory("Make the image smaller, or the unknown region narrower."):
            alpha = _solve(photo.pixels, hint, device, progress)
    else:
        drawn = model.draw_prompt(hint, prompt, width, height, size, seed)
        notes += drawn.notes
        with enough_memory("Use a smaller size, or float16 on a GPU."):
            alpha = model.predict(
                photo.pixels, drawn, transparent=transparent, caption=caption, progress=progress
            )
        alpha = resize_bilinear(alpha, height, width)
        if refine and hint.trimap is not None:
            known = hint.trimap.to(alpha.device)
            alpha = torch.where((known == 0) | (known == 1), known, alpha)

    if not alpha.any():
        notes.append("The alpha is empty: nothing was marked as the subject. White is the subject.")
    return Cutout(alpha.to(photo.pixels.device), photo.pixels, tuple(notes), photo.icc_profile)


def _solve(
    pixels: Tensor, hint: Hint, device: torch.device | str | None, progress: Progress
) -> Tensor:
    if device is not None:
        pixels = pixels.to(resolve_device(device))
    if hint.trimap is not None:
        _check_both_known(hint.trimap)
        return solve_alpha(pixels, hint.trimap, progress)
    if hint.mask is not None:
        return solve_alpha(pixels, trimap_from_mask(hint.mask.to(pixels.device)), progress)
    raise MattingError(
        "Without a model, matting needs a mask or a trimap. Give one, or give an SDMatte model, "
        "which also takes a box or points."
    )


def _check_both_known(trimap: Tensor) -> None:
    """The solver spreads what is known. With only one side known, all would become that."""
    darkest, brightest = map(float, trimap.aminmax())
    if (darkest > 0 or brightest < 1) and ((trimap > 0) & (trimap < 1)).any():
        raise MattingError(
            f"The trimap runs from {darkest * 255:.4g} to {brightest * 255:.4g}, and any grey is "
            "unknown. Paint some background pure black (0) and some subject pure white (255)."
        )
