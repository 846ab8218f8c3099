"""The two kinds of model that matting loads: where each is kept, and what can be downloaded."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import folder_paths

from ...core.errors import WeightsmithError
from ...core.text import quoted
from ...matting.options import SDMATTES, SEGMENTERS, Release
from ..host.folders import (
    MATTING_KEY,
    SEGMENTER_KEY,
    Roots,
    find_weights,
    list_weights,
    matting_roots,
    segmenter_roots,
)


@dataclass(frozen=True)
class ModelKind:
    plural: str
    loader: str
    """The title of the node that has its Download button."""
    key: str
    """Its name among ComfyUI's model folders."""
    roots: Callable[[], Roots]
    releases: Mapping[str, Release]
    """By file name, with the usual choice first."""

    @property
    def folder(self) -> Path:
        """Where downloads go: a folder from extra_model_paths.yaml, or else that in `models`."""
        return Path(folder_paths.get_folder_paths(self.key)[0])

    def choices(self) -> list[str]:
        return list_weights(self.roots()) or [f"{next(iter(self.releases))} (not downloaded)"]

    def find(self, file: str) -> Path | None:
        return find_weights(self.roots(), file)

    def path_of(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise WeightsmithError(self.not_found(file))

    def validate(self, file: str | None) -> bool | str:
        """Answer `validate_inputs`, which is given None for a linked input."""
        return file is None or bool(self.find(str(file))) or self.not_found(str(file))

    def not_found(self, file: str) -> str:
        wanted = file if file in self.releases else next(iter(self.releases))
        return (
            f"{quoted(file)} is not among the {self.plural}. Press Download on {self.loader}. "
            f"It fetches {wanted} from https://huggingface.co/{self.releases[wanted].repository} "
            f"into {self.folder}."
        )


MATTING_MODELS = ModelKind(
    "matting models", "Load Matting Model", MATTING_KEY, matting_roots, SDMATTES
)
SEGMENTER_MODELS = ModelKind(
    "segmenters", "Load Segmenter", SEGMENTER_KEY, segmenter_roots, SEGMENTERS
)
