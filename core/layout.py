"""How a model is cut across devices, under the names that MindSpeed-MM gives the settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from .errors import LayoutError
from .text import shown
from .values import as_integer

MAX_RANKS = 1 << 16  # one copy of a model; the largest runs use a few thousand
LAYOUT_SUFFIXES = (".json", ".yaml", ".yml")

Stages = tuple[tuple[int, ...], ...]
"""Layers per pipeline stage: one row for each virtual stage, one column for each pipeline rank."""


@dataclass(frozen=True)
class Layout:
    """A tensor, pipeline and expert split. A tower with no list lies whole in the first stage."""

    llm_pp_layers: Stages | None = None
    vit_pp_layers: Stages | None = None
    audio_pp_layers: Stages | None = None
    tp_size: int = 1
    vit_tp_size: int = 0
    """0 means `tp_size`, here and for audio."""
    audio_tp_size: int = 0
    ep_size: int = 1

    def __post_init__(self) -> None:
        for key in STAGE_KEYS:
            object.__setattr__(self, key, _stages(key, getattr(self, key)))
        for key, least in _LEAST_SIZES.items():
            object.__setattr__(self, key, _whole_number(key, getattr(self, key), least))
        if self.llm_pp_layers == ():
            raise LayoutError(
                "llm_pp_layers is empty.", "List the layers of each stage, as [14, 14]."
            )
        if self.rank_count * self.vpp_size > MAX_RANKS:
            raise LayoutError(
                f"this layout has {self.rank_count * self.vpp_size:,} parts and the limit is "
                f"{MAX_RANKS:,}.",
                "Check its sizes.",
            )

    @classmethod
    def from_mapping(cls, settings: Mapping[str, Any]) -> Layout:
        """Read the keys that are a layout's and pass over the others. A list may be flat."""
        return cls(**{key: settings[key] for key in KEYS if settings.get(key) is not None})

    def to_json(self) -> dict[str, Any]:
        """Return what `from_mapping` reads. Lists are flat unless there are virtual stages."""
        settings: dict[str, Any] = {key: getattr(self, key) for key in _LEAST_SIZES}
        for key in STAGE_KEYS:
            if (stages := getattr(self, key)) is not None:
                rows = [list(row) for row in stages]
                settings[key] = rows[0] if len(rows) == 1 else rows
        return settings

    @property
    def pp_size(self) -> int:
        return len(self.llm_pp_layers[0]) if self.llm_pp_layers else 1

    @property
    def vpp_size(self) -> int:
        return len(self.llm_pp_layers) if self.llm_pp_layers else 1

    @property
    def stage_count(self) -> int:
        return self.pp_size * self.vpp_size

    def layer_counts(self, tower: str) -> list[int]:
        """Return a tower's layers stage by stage, or nothing if it has no list."""
        return [count for row in getattr(self, f"{tower}_pp_layers") or () for count in row]

    @property
    def tp_ranks(self) -> int:
        """The tensor-parallel ranks there are: as many as the most finely cut tower needs."""
        return max(self.tp_size, self.vit_tp_size, self.audio_tp_size)

    @property
    def rank_count(self) -> int:
        return self.tp_ranks * self.pp_size * self.ep_size

    def __str__(self) -> str:
        sizes = {
            "TP": self.tp_size,
            "PP": self.pp_size,
            "virtual stages": self.vpp_size if self.vpp_size > 1 else 0,
            "EP": self.ep_size if self.ep_size > 1 else 0,
            "vision TP": self.vit_tp_size,
            "audio TP": self.audio_tp_size,
        }
        return ", ".join(f"{name} {size}" for name, size in sizes.items() if size)


KEYS = tuple(field.name for field in fields(Layout))
STAGE_KEYS = ("llm_pp_layers", "vit_pp_layers", "audio_pp_layers")
_LEAST_SIZES = {"tp_size": 1, "vit_tp_size": 0, "audio_tp_size": 0, "ep_size": 1}


def _whole_number(key: str, value: object, least: int) -> int:
    number = as_integer(value)
    if number is None or not least <= number <= MAX_RANKS:
        raise LayoutError(
            f"{key} takes whole numbers from {least} to {MAX_RANKS:,}, not {shown(value)}.",
            "Correct it.",
        )
    return number


def _stages(key: str, value: object) -> Stages | None:
    if value is None:
        return None
    if not isinstance(value, (list, tuple)):
        raise LayoutError(
            f"{key} is not a list.",
            "Give the layers of each stage, as [14, 14], or a list of such lists for virtual "
            "stages.",
        )
    is_nested = all(isinstance(row, (list, tuple)) for row in value)
    rows: Sequence[Sequence[object]] = value if is_nested else [value]
    lengths = sorted({len(row) for row in rows})
    if len(lengths) > 1:
        raise LayoutError(
            f"the rows of {key} differ in length ({lengths[0]} and {lengths[-1]}).",
            "Give every virtual stage one number for each pipeline rank, 0 where it has no layers.",
        )
    if sum(map(len, rows)) > MAX_RANKS:
        raise LayoutError(f"{key} has more than {MAX_RANKS:,} stages.", "Check it.")
    return tuple(tuple(_whole_number(key, count, 0) for count in row) for row in rows if row)
