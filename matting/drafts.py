"""A frame whose edge is found, and the finishing steps that make it a cut-out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..core.progress import Progress
from ..kernels.devices import enough_memory
from ..kernels.workspace import Workspace
from .cutout import Cutout
from .finish.cleaning import clean
from .finish.fringe import with_background
from .finish.shadow import with_shadow
from .finish.steady import Picture
from .operations import ESTIMATE_FOREGROUND
from .options import Settings
from .pictures.images import Photo
from .select.own_alpha import is_erased

SMALLER = "Make the image smaller."
EMPTY = "The alpha is empty: nothing was marked as the subject. White is the subject."


@dataclass(frozen=True, eq=False)
class Draft:
    photo: Photo
    alpha: Tensor
    colours: Tensor | None
    """The subject's own colours, if they need not be un-mixed from the photo's."""
    notes: tuple[str, ...]
    workspace: Workspace
    progress: Progress
    """For what is left to do."""

    @cached_property
    def picture(self) -> Picture:
        return Picture.of(self.photo.pixels, self.alpha)

    @enough_memory(SMALLER)
    def finish(self, settings: Settings, steady_alpha: Tensor | None = None) -> Cutout:
        """Apply the matte controls to this frame's alpha, or its steady one, and find colours."""
        found = self.alpha if steady_alpha is None else steady_alpha
        alpha, mixing = clean(found, settings)
        pixels, colours = self.photo.pixels, self.colours
        is_changed = alpha is not self.alpha
        if is_changed and self.alpha is self.photo.alpha and is_erased(pixels, self.alpha):
            mixing = self.alpha  # a filled hole has lost its colours, and takes those around it
        if colours is None and settings.decontaminate:
            whole = with_background(pixels, mixing) if settings.keep_alpha else pixels
            colours = self._unmixed(whole, mixing)
        elif colours is None:
            colours = pixels
        elif is_changed and not settings.key:  # a key's colours are clean everywhere
            # What the controls uncover must not show the old background.
            colours = torch.where((mixing > found)[..., None], pixels, colours)
            if settings.decontaminate and (uncovered := (alpha > 0) & (mixing == 0)).any():
                colours = torch.where(uncovered[..., None], self._unmixed(colours, mixing), colours)
        notes = self.notes + self.workspace.notes + (() if alpha.any() else (EMPTY,))
        if settings.keep_shadow:
            alpha, colours, on_shadow = with_shadow(pixels, alpha, colours, found)
            notes += on_shadow
        self.progress(1)
        return Cutout(alpha, colours, notes, self.photo.icc_profile, self.photo.metadata)

    def _unmixed(self, pixels: Tensor, alpha: Tensor) -> Tensor:
        return self.workspace.run(ESTIMATE_FOREGROUND, pixels, alpha, progress=self.progress)
