"""What Matte says of a batch: each warning once, with the images that it is about."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ...core.text import counted
from ..host.feedback import history

if TYPE_CHECKING:
    from ...matting.sdmatte.model import SDMatte

_FIGURE = re.compile(r"\d+(?:\.\d+)?")

Notes = Sequence[Sequence[str]]
"""Those of each image."""


def matte_history(
    notes: Notes, sdmatte: SDMatte | None, on_devices: Sequence[str]
) -> dict[str, list[Any]]:
    general = [*(sdmatte.guard.notes if sdmatte else ()), *on_devices]
    warnings = _images_by_note(notes)
    method = sdmatte.variant if sdmatte else "the built-in solver"
    lines = [f"Cut out {counted(len(notes), 'image')} with {method}."]
    lines += [f"{_name_images(images)}: {note}" for note, images in warnings.items()]
    each = [f"Image {index + 1}: {note}" for index, own in enumerate(notes) for note in own]
    warnings |= {note: list(range(len(notes))) for note in general}
    report = {
        "model": sdmatte and sdmatte.to_json(),
        "images": len(notes),
        "notes": each + general,
        "warnings": [{"text": note, "runs": _runs(images)} for note, images in warnings.items()],
    }
    return history("\n".join(lines + general), report)


def first_warned(notes: Notes) -> list[int]:
    """Return the images at which a warning starts. The preview offers to jump to those."""
    return [first for images in _images_by_note(notes).values() for first, _ in _runs(images)]


def _images_by_note(notes: Notes) -> dict[str, list[int]]:
    """Notes that differ only in their figures count as one."""
    alike: dict[str, dict[int, str]] = {}
    for index, own in enumerate(notes):
        for note in own:
            alike.setdefault(_FIGURE.sub("0", note), {})[index] = note
    return {_with_ranges([*found.values()]): [*found] for found in alike.values()}


def _with_ranges(notes: list[str]) -> str:
    """Join 'It is 3 of 255' and 'It is 9 of 255' into 'It is 3 to 9 of 255'."""
    columns = (sorted(row, key=float) for row in zip(*map(_FIGURE.findall, notes), strict=True))
    ranges = (" to ".join(dict.fromkeys((figures[0], figures[-1]))) for figures in columns)
    return _FIGURE.sub(lambda _: next(ranges), notes[0])


def _runs(indices: Sequence[int]) -> list[tuple[int, int]]:
    """Return the first and the last of each run of neighbours."""
    groups = groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0])
    members = ([index for _, index in group] for _, group in groups)
    return [(run[0], run[-1]) for run in members]


def _name_images(indices: Sequence[int]) -> str:
    """Write 'Image 2' or 'Images 1-3, 7'."""
    spans = (f"{a + 1}" if a == b else f"{a + 1}-{b + 1}" for a, b in _runs(indices))
    return f"Image{'s' * (len(indices) > 1)} {', '.join(spans)}"
