"""What a cut-out keeps of its photo's file. Nothing else is copied, such as a GPS position."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from PIL import Image
from PIL.ExifTags import Base as Tag

INCH, CENTIMETRE = 2, 3  # as ResolutionUnit names them
UNITS_PER_INCH = {INCH: 1, CENTIMETRE: 2.54}
MAX_DPI = 65_535  # what JPEG holds
DPI_STEP = 0.0254  # PNG counts whole pixels per metre
MAX_TEXT_CHARACTERS = 4_000  # both texts must fit JPEG's 64 KB of EXIF
SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap width and height


@dataclass(frozen=True)
class Metadata:
    bits: int = 8
    """Of each channel in a PNG or TIFF: 16 if the photo had more than 8."""
    dpi: tuple[float, float] | None = None
    artist: str = ""
    copyright: str = ""

    def to_exif(self) -> Image.Exif:
        exif = Image.Exif()
        if self.dpi:
            exif[Tag.XResolution], exif[Tag.YResolution] = self.dpi
            exif[Tag.ResolutionUnit] = INCH
        for tag, text in ((Tag.Artist, self.artist), (Tag.Copyright, self.copyright)):
            if text:
                exif[tag] = text.encode()  # Pillow would write a string's © as ?
        return exif


def read_metadata(tags: Mapping[int, Any], info: Mapping[Any, Any]) -> Metadata:
    """Take it from EXIF or TIFF `tags` and Pillow's `info`, for the photo turned upright."""
    dpi, xmp = _dpi(tags, info), info.get("xmp") or tags.get(Tag.XMLPacket)
    if dpi and tags.get(Tag.Orientation) in SIDEWAYS:
        dpi = dpi[1], dpi[0]
    artist = _text(tags.get(Tag.Artist)) or info.get("Author") or info.get("Artist")
    rights = _text(tags.get(Tag.Copyright)) or info.get("Copyright")
    return Metadata(
        dpi=dpi,
        artist=str(artist or "; ".join(_in_xmp(xmp, "creator")))[:MAX_TEXT_CHARACTERS],
        copyright=str(rights or "".join(_in_xmp(xmp, "rights")[:1]))[:MAX_TEXT_CHARACTERS],
    )


def _dpi(tags: Mapping[int, Any], info: Mapping[Any, Any]) -> tuple[float, float] | None:
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):  # none, or a damaged one
        if "dpi" in info:
            x, y = map(float, info["dpi"])
        else:
            scale = UNITS_PER_INCH[tags.get(Tag.ResolutionUnit, INCH)]
            x, y = (float(tags[tag]) * scale for tag in (Tag.XResolution, Tag.YResolution))
        if 1 < x <= MAX_DPI and 1 < y <= MAX_DPI:  # 1 is what programs write for none
            x, y = (float(round(n)) if abs(n - round(n)) < DPI_STEP else n for n in (x, y))
            return x, y
    return None


def _text(value: object) -> str:
    """Pillow reads these tags as Latin-1, where most programs write UTF-8."""
    if not isinstance(value, (str, bytes)):
        return ""
    with suppress(UnicodeError):
        value = (value.encode("latin-1") if isinstance(value, str) else value).decode()
    text = value if isinstance(value, str) else value.decode("latin-1")
    return text.replace("\0", " ").strip()


def _in_xmp(xmp: object, name: str) -> list[str]:
    if isinstance(xmp, bytes):
        with suppress(ElementTree.ParseError, LookupError, ValueError):
            items = ElementTree.fromstring(xmp.strip(b"\0")).iterfind(f".//{{*}}{name}//{{*}}li")
            return [item.text for item in items if item.text]
    return []
