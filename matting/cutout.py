"""The result of matting, and its files."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from ..core.errors import OutputError
from ..core.files import check_output
from ..core.staging import staged_file
from ..kernels.devices import enough_memory
from .finish.backgrounds import Background, covering, load_background
from .finish.framing import area_of, centred, check_canvas, scaled_to_fit
from .pictures.metadata import Metadata
from .pictures.writing import DEEP_FORMATS, write_picture

# The formats that hold transparency without loss, by suffix.
CUTOUT_FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP"}
ALPHA_FORMATS = {".png": "PNG"}
OPAQUE_FORMATS = CUTOUT_FORMATS | {".jpg": "JPEG", ".jpeg": "JPEG"}
MAX_SIDES = {"WEBP": 16_383, "JPEG": 65_500}
VISIBLE = 0.02  # a fainter alpha does not count towards the subject's extent

SHALLOW = "This format holds 8 bits of the cut-out's 16. To keep all, write a PNG or TIFF."
SMALLER = "Make the image or the canvas smaller."


@dataclass(frozen=True, eq=False)
class Cutout:
    """An alpha [H, W] and the colours [H, W, 3] under it, both float32 in 0..1."""

    alpha: Tensor
    foreground: Tensor
    notes: tuple[str, ...] = ()
    """Warnings about the prompt or the result."""
    icc_profile: bytes | None = None
    metadata: Metadata = field(default_factory=Metadata)
    """The photo's depth, resolution, artist and copyright, which `save` writes."""

    @property
    def rgba(self) -> Tensor:
        """[H, W, 4], not premultiplied."""
        return torch.cat([self.foreground, self.alpha[..., None]], dim=2)

    def cropped(self, canvas: tuple[int, int] | None = None, margin: int = 0) -> Cutout:
        """Crop to the subject, and leave `margin` clear pixels around it.

        With a `canvas` (width, height), it is scaled to fit inside the margin, and centred.
        """
        return crop_to(self, None, canvas, margin)

    @enough_memory(SMALLER)
    def padded(self, width: int, height: int) -> Cutout:
        """Centre the cut-out, unscaled, on a clear canvas that is at least as large."""
        alpha, colours = (centred(plane, height, width) for plane in (self.alpha, self.foreground))
        return replace(self, alpha=alpha, foreground=colours)

    @enough_memory(SMALLER)
    def over(self, background: Background) -> Tensor:
        """Return [H, W, 3]: the cut-out over a colour or an image, in its own colour profile."""
        height, width = self.alpha.shape
        behind = covering(load_background(background), height, width, self.icc_profile)
        return torch.lerp(behind.to(self.foreground), self.foreground, self.alpha[..., None])

    @enough_memory(SMALLER)
    def save(
        self,
        path: str | os.PathLike[str],
        *,
        alpha: str | os.PathLike[str] | None = None,
        background: Background | None = None,
        overwrite: bool = False,
    ) -> tuple[str, ...]:
        """Write RGBA, or RGB over a `background`, and any `alpha` as a 16-bit PNG.

        A PNG or TIFF is as deep as `metadata` says. Return a warning if the format is less so.
        """
        path, alpha_path = Path(path), None if alpha is None else Path(alpha)
        check_cutout_paths(path, alpha_path, overwrite=overwrite, opaque=background is not None)
        format = OPAQUE_FORMATS[path.suffix.lower()]
        if format in MAX_SIDES and max(self.alpha.shape) > MAX_SIDES[format]:
            problem = f"this format holds sides of {MAX_SIDES[format]:,} at most."
            raise OutputError(path, problem, "Write a PNG.")
        planes = (self.foreground, self.alpha) if background is None else (self.over(background),)
        with ExitStack() as files:  # if either fails, neither appears
            file = files.enter_context(staged_file(path, overwrite=overwrite))
            write_picture(file, path, format, planes, self.metadata, self.icc_profile)
            if alpha_path is not None:
                file = files.enter_context(staged_file(alpha_path, overwrite=overwrite))
                write_picture(file, path, "PNG", (self.alpha,), replace(self.metadata, bits=16))
        return () if self.metadata.bits == 8 or format in DEEP_FORMATS else (SHALLOW,)


@enough_memory(SMALLER)
def crop_to(
    cutout: Cutout, area: tuple[slice, slice] | None, canvas: tuple[int, int] | None, margin: int
) -> Cutout:
    """Do as `Cutout.cropped` does, but keep these rows and columns, if any are given."""
    check_canvas(canvas, margin)
    area = area or area_of(cutout.alpha > VISIBLE)
    colours, alpha = cutout.foreground[area], cutout.alpha[area]
    width, height = canvas or (alpha.shape[1] + 2 * margin, alpha.shape[0] + 2 * margin)
    colours, alpha = scaled_to_fit(colours, alpha, height - 2 * margin, width - 2 * margin)
    return replace(cutout, alpha=alpha, foreground=colours).padded(width, height)


def check_cutout_paths(
    path: Path,
    alpha: Path | None,
    *,
    overwrite: bool,
    inputs: tuple[Path, ...] = (),
    opaque: bool = False,
) -> None:
    """Refuse names that `Cutout.save` would, so that a caller can ask before the work."""
    if alpha is not None and os.path.realpath(path) == os.path.realpath(alpha):
        raise OutputError(path, "the cut-out and the alpha cannot share a file.", "Rename one.")
    for output, formats in (
        (path, OPAQUE_FORMATS if opaque else CUTOUT_FORMATS),
        (alpha, ALPHA_FORMATS),
    ):
        if output is None:
            continue
        check_output(output, overwrite=overwrite, inputs=inputs)
        if output.suffix.lower() not in formats:
            cause = "is not written" if formats is OPAQUE_FORMATS else "cannot hold the alpha"
            raise OutputError(
                output, f"this format {cause}.", f"End the name in {', '.join(formats)}."
            )
