"""HEIC and AVIF files, whose `meta` box describes one or more coded pictures.

PyAV decodes a single one. It does not join a phone's tiles, or add an alpha, and would give a part
as the whole. Those files go to pillow-heif, or for AVIF to Pillow, which takes any 8-bit AVIF too.
"""

from __future__ import annotations

import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import features

from ...core.errors import ImageError
from . import ffmpeg
from .metadata import read_metadata
from .pillow import exif_tags, read_by_pillow
from .stored import (
    EIGHT_BITS,
    FIRST_FRAME,
    TRUNCATED,
    Stored,
    check_size,
    library,
    not_installed,
    straight,
)

SIGNATURE = re.compile(rb"....ftyp(avi[fs]|hei[cmsx]|hev[cx]|m[is]f1)", re.DOTALL)
HEADER_BYTES = 1 << 22
SEVERAL_PARTS = re.compile(rb"grid|iovl|iden|auxC|tmap")
EXIF = re.compile(rb"(?:Exif|\0\0)\0\0((?:II\*\0|MM\0\*).{1,65535})", re.DOTALL)
XMP = re.compile(rb"(<x:xmpmeta.{1,65535}?</x:xmpmeta>)", re.DOTALL)
SIDE_DATA = ("DISPLAYMATRIX", "ICC_PROFILE")
SRGB_PRIMARIES, HDR_CURVES = (1, 2), (16, 18)  # ITU-T H.273: BT.709 or unstated; PQ and HLG
OTHER_COLOURS = (
    "The file is HDR or wide-gamut with no ICC profile, and was taken as sRGB: colours look dull."
)
# EXIF's number for the first two rows and columns of FFmpeg's display matrix.
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def read_heif(path: Path) -> Stored:
    header = _header(path)
    for size in _fields(header, b"ispe", ">4x2I"):
        check_size(path, *size)
    suits_pillow = b"av1C" in header and not _is_deep_avif(header) and _pillow_has_avif()
    stored = None if suits_pillow or SEVERAL_PARTS.search(header) else _single_picture(path, header)
    if stored is None:
        stored = _by_pillow(path, header) if b"av1C" in header else _by_pillow_heif(path)
    is_srgb = all(
        primaries in SRGB_PRIMARIES and curve not in HDR_CURVES
        for primaries, curve in _fields(header, b"colrnclx", ">2H")[:1]
    )
    if is_srgb or stored.icc_profile:
        return stored
    return replace(stored, notes=(*stored.notes, OTHER_COLOURS))


def _header(path: Path) -> bytes:
    """Return the `meta` box, having checked that the file's last box is whole."""
    header, place, end = b"", 0, path.stat().st_size
    with path.open("rb") as file:
        while place + 8 <= end:
            file.seek(place)
            size, name, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            size = {0: end - place, 1: long_size}.get(size, size)
            if name == b"meta":
                header = file.read(min(max(size - 16, 0), HEADER_BYTES))
            place += max(size, 8)
            if place > end and name in (b"meta", b"mdat"):  # phones append data of their own
                raise ImageError(path, *TRUNCATED)
    return header


def _fields(header: bytes, name: bytes, layout: str) -> list[tuple[int, ...]]:
    return [struct.unpack_from(layout, header, found.end()) for found in re.finditer(name, header)]


def _single_picture(path: Path, header: bytes) -> Stored | None:
    with path.open("rb") as file, library("av", "av", path).open(file, format="mov") as container:
        if len(container.streams.video) != 1 or not header:
            return None
        container.streams.video[0].codec_context.options = dict(ffmpeg.STRICT)
        frame = next(container.decode(video=0))
        turn, profile = (bytes(frame.side_data.get(name, b"")) for name in SIDE_DATA)
        samples = ffmpeg.rgb_samples_of(frame)
    for aperture in _fields(header, b"clap", ">8i"):
        samples = _cropped(samples, np.divide(aperture[::2], aperture[1::2]))
    matrix = np.sign(np.frombuffer(turn or bytes(36), np.int32))
    data = path.read_bytes()  # PyAV hands over neither of these
    exif, xmp = (found[1] if (found := item.search(data)) else None for item in (EXIF, XMP))
    metadata = read_metadata(exif_tags(exif), {"xmp": xmp})
    orientation = ORIENTATIONS.get(tuple(matrix[[0, 1, 3, 4]]))
    return Stored(samples, profile or None, metadata, orientation)


def _cropped(samples: NDArray[Any], aperture: NDArray[Any]) -> NDArray[Any]:
    """Take off a coder's padding. An aperture is a width, a height and its centre's offset."""
    size, offset = aperture[:2], aperture[2:]
    left, top = (offset + (samples.shape[1::-1] - size) / 2).clip(0).astype(int)
    return samples[top : top + round(size[1]), left : left + round(size[0])]


def _pillow_has_avif() -> bool:
    return "avif" in features.get_supported_modules()


def _is_deep_avif(header: bytes) -> bool:
    return any(flags & 0x40 for (flags,) in _fields(header, b"av1C", "2xB"))


def _by_pillow(path: Path, header: bytes) -> Stored:
    if not _pillow_has_avif():
        raise not_installed("pillow", path)
    stored = read_by_pillow(path)
    return replace(stored, notes=(*stored.notes, EIGHT_BITS)) if _is_deep_avif(header) else stored


def _by_pillow_heif(path: Path) -> Stored:
    file = library("pillow_heif", "pillow-heif", path).open_heif(path, convert_hdr_to_8bit=False)
    samples = np.atleast_3d(np.array(file))  # upright already
    return Stored(
        straight(samples) if file.premultiplied_alpha else samples,
        file.info.get("icc_profile"),
        read_metadata(exif_tags(file.info.get("exif")), file.info),
        notes=(FIRST_FRAME,) if len(file) > 1 else (),
    )
