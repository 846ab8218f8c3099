"""ICC colour profiles. A cut-out is RGB, so it can carry only an RGB one."""

from __future__ import annotations

import io
import struct
from contextlib import suppress

import numpy as np
import torch
from PIL import Image, ImageCms
from torch import Tensor

SPACE_FIELD = slice(16, 20)  # of a profile's header
TAG_TABLE, TAG = 132, struct.Struct(">4sII")  # where it starts; each name, offset and size
FROM_GREY_TAG = {b"rTRC": b"kTRC", b"gTRC": b"kTRC", b"bTRC": b"kTRC", b"desc": b"desc"}
SPACE_OF_MODE = {"CMYK": b"CMYK", "L": b"GRAY", "RGB": b"RGB "}


def describes(profile: bytes | None, mode: str) -> bool:
    """Tell whether a profile is one for images of a Pillow mode."""
    return isinstance(profile, bytes) and profile[SPACE_FIELD] == SPACE_OF_MODE.get(mode)


def srgb_profile() -> bytes:
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def to_rgb(image: Image.Image, source: bytes | None, target: bytes | None = None) -> Image.Image:
    """Convert a CMYK, grey or RGB image between profiles. None is sRGB, or no management."""
    with suppress(ImageCms.PyCMSError, OSError):  # viewers ignore a damaged profile, too
        ends = [ImageCms.ImageCmsProfile(io.BytesIO(p or srgb_profile())) for p in (source, target)]
        return ImageCms.profileToProfile(image, ends[0], ends[1], outputMode="RGB") or image
    return image.convert("RGB")


def linear_to_srgb(light: Tensor) -> Tensor:
    return torch.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def grey_as_rgb_profile(grey: bytes) -> bytes | None:
    """Return sRGB with a grey profile's curve and name, in which its levels look as they did."""
    rgb, taken = bytearray(srgb_profile()), _tag_places(grey)
    if b"kTRC" not in taken:
        return None
    for name, place in _tag_places(bytes(rgb)).items():
        if (source := FROM_GREY_TAG.get(name, b"")) in taken:
            _, start, size = TAG.unpack_from(grey, taken[source])
            TAG.pack_into(rgb, place, name, len(rgb), size)
            rgb += grey[start : start + size] + bytes(-size % 4)
    return len(rgb).to_bytes(4, "big") + rgb[4:]


def _tag_places(profile: bytes) -> dict[bytes, int]:
    count = int.from_bytes(profile[TAG_TABLE - 4 : TAG_TABLE], "big")
    places = range(TAG_TABLE, len(profile) - TAG.size, TAG.size)[:count]
    return {profile[place : place + 4]: place for place in places}


def grey_to_srgb(grey: Tensor, profile: bytes) -> Tensor:
    """Apply a grey profile's curve to values in 0..1."""
    levels = np.arange(256, dtype=np.uint8)
    curve = np.array(to_rgb(Image.fromarray(levels[None]), profile))[0, :, 1]
    return torch.from_numpy(np.interp(grey.numpy(), levels / 255, curve / 255)).float()


def reprofile(pixels: Tensor, source: bytes | None, target: bytes | None) -> Tensor:
    """Give the colours [H, W, 3] of one RGB profile in another, to eight bits."""
    if source == target:
        return pixels
    image = Image.fromarray(pixels.mul(255).round_().byte().cpu().numpy())
    return torch.from_numpy(np.array(to_rgb(image, source, target))).to(pixels).div_(255)
