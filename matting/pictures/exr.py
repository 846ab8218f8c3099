"""OpenEXR files: linear light, premultiplied.

FFmpeg decodes them, but leaves black what a truncated file lacks, so that is checked here:

    signature, flags                8 bytes
    attributes                      name\\0 type\\0 int32 size, value; an empty name ends them
    offsets                         an uint64 for each chunk; the lowest points just past them
    chunks                          int32 row (four numbers for a tile), int32 size, data
"""

from __future__ import annotations

import re
import struct
from pathlib import Path

import numpy as np

from ...core.errors import ImageError
from . import ffmpeg
from .metadata import Metadata
from .stored import TRUNCATED, Stored, check_size, clipped, straight

SIGNATURE = b"v/1\x01"
TILED, DEEP, MULTIPART = 0x200, 0x800, 0x1000
ATTRIBUTE = re.compile(rb"([^\0]{1,255})\0[^\0]{1,255}\0(.{4})", re.DOTALL)
CHANNEL = re.compile(rb"([^\0]+)\0(.).{15}", re.DOTALL)  # its name and its type
HALF, FLOAT = b"\1", b"\2"
DWAA, DWAB = 8, 9  # the last compressions that FFmpeg knows
UNSUPPORTED = (
    "this EXR's layers, channels or compression are not supported.",
    "Save one layer as RGB or RGBA floats, with ZIP or PIZ compression.",
)
SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
OTHER_PRIMARIES = "The file's primaries are not sRGB's, and were taken as such: colours are off."


def read_exr(path: Path) -> Stored:
    data = path.read_bytes()
    try:
        attributes = _checked_header(path, data)
    except struct.error as error:
        raise ImageError(path, *TRUNCATED) from error
    if not _suits_ffmpeg(attributes):
        raise ImageError(path, *UNSUPPORTED)
    samples = ffmpeg.decode(data, "exr", path)
    samples, notes = clipped(straight(samples) if samples.shape[2] in (2, 4) else samples)
    primaries = np.frombuffer(attributes.get(b"chromaticities", b"")[:24], "<f4")
    is_srgb = not len(primaries) or np.allclose(primaries, SRGB_PRIMARIES, atol=0.005)
    owner = attributes.get(b"owner", b"").decode(errors="replace")
    return Stored(
        samples,
        metadata=Metadata(copyright=owner),
        notes=notes if is_srgb else (*notes, OTHER_PRIMARIES),
        is_linear=True,
    )


def _suits_ffmpeg(attributes: dict[bytes, bytes]) -> bool:
    channels = dict(CHANNEL.findall(attributes[b"channels"]))
    (compression,) = attributes[b"compression"]
    is_rgb = channels.keys() >= {b"R", b"G", b"B"}
    if compression in (DWAA, DWAB):  # any others come out as noise
        return is_rgb and len(channels) == 3 + (channels.get(b"A") == channels[b"R"] == HALF)
    return compression < DWAA and channels.get(b"R" if is_rgb else b"Y") in (HALF, FLOAT)


def _checked_header(path: Path, data: bytes) -> dict[bytes, bytes]:
    (flags,), attributes, place = struct.unpack_from("<I", data, 4), {}, 8
    while found := ATTRIBUTE.match(data, place):
        place = found.end() + int.from_bytes(found[2], "little")
        attributes[found[1]] = data[found.end() : place]
    for window in (b"displayWindow", b"dataWindow"):
        left, top, right, bottom = struct.unpack("<4i", attributes.get(window, b""))
        check_size(path, right - left + 1, bottom - top + 1)
    if flags & (DEEP | MULTIPART):
        raise ImageError(path, *UNSUPPORTED)
    place, first, last = place + 1, len(data) + 1, 0
    while place < first:
        (offset,) = struct.unpack_from("<Q", data, place)
        place, first, last = place + 8, min(first, offset), max(last, offset)
    size_place = min(last, len(data)) + (16 if flags & TILED else 4)
    if not first or size_place + 4 + struct.unpack_from("<I", data, size_place)[0] > len(data):
        raise ImageError(path, *TRUNCATED)
    return attributes
