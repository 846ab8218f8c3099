"""The formats that Pillow opens. FFmpeg reads the samples of those that have more than 8 bits."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from . import ffmpeg
from .metadata import read_metadata
from .stored import FIRST_FRAME, Stored, check_size

# Pillow reads more, but hands some of those (EPS) to other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "TGA", "QOI")


def read_by_pillow(path: Path) -> Stored:
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    # Given a name, Pillow maps an uncompressed TIFF into memory, and garbles one that is sideways.
    with path.open("rb") as file, Image.open(file, formats=formats) as image:
        check_size(path, *image.size)
        # A phone's JPEG is an MPO, whose further frames are previews and depth maps.
        has_more = image.format != "MPO" and getattr(image, "is_animated", False)
        codec = _deep_codec(image, path)
        image.load()  # this finds damage, and a PNG's tags that follow its pixels
        stored = replace(from_pillow(image), notes=(FIRST_FRAME,) if has_more else ())
    if codec is None:
        return stored
    return replace(stored, samples=ffmpeg.decode(path.read_bytes(), codec, path))


def from_pillow(image: Image.Image) -> Stored:
    tags, info = exif_tags(image), dict(image.info)
    if image.format in ("JPEG", "MPO", "TIFF") and not info.get("jfif_unit"):
        info.pop("dpi", None)  # where these state none, Pillow makes one up
    metadata = read_metadata(tags, info)
    return Stored(image, info.get("icc_profile"), metadata, tags.get(Tag.Orientation))


def exif_tags(source: Image.Image | bytes | None) -> Mapping[int, Any]:
    """Return the tags that can be read. Viewers ignore damaged ones, too."""
    tags = {}
    with suppress(Exception):
        exif = source.getexif() if isinstance(source, Image.Image) else Image.Exif()
        if isinstance(source, bytes):
            exif.load(source)
        for tag in list(exif):
            with suppress(Exception):
                tags[tag] = exif[tag]
    return tags


def _deep_codec(image: ImageFile.ImageFile, path: Path) -> str | None:
    """Name FFmpeg's decoder for an image that is not loaded yet, if Pillow would drop bits."""
    if image.format == "PNG" and ";16" in str(image.tile[0][3]):
        return "png" if image.mode[0] != "I" or "transparency" in image.info else None
    if image.format == "PPM" and image.mode == "RGB":
        return "ppm" if ffmpeg.sample_bits(path, "ppm_pipe") == 16 else None
    if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
        return "jpeg2000" if ffmpeg.sample_bits(path, "j2k_pipe") > 8 else None
    return None
