"""What Matte selects with: our segmenter under ComfyUI's memory manager, or core's own model."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import comfy.model_management as memory
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...core.errors import MattingError
from ...kernels.devices import CPU, FullGpuError, enough_memory
from ...kernels.workspace import cpu_took_over
from ...matting.hints import Hint
from ...matting.select.selection import Selection
from . import devices
from .folders import fingerprint

if TYPE_CHECKING:
    from ...matting.select.segmenter import Segmenter

BOX_CONTEXT = 0.1  # of a box's sides: a model finds no subject in a crop that is all subject

_in_memory: WeakValueDictionary[str, Segmenter] = WeakValueDictionary()


@dataclass(frozen=True)
class ManagedSegmenter:
    """A segmenter whose network ComfyUI moves on and off the GPU, for as long as this is held."""

    segmenter: Segmenter
    patcher: ModelPatcher
    path: Path

    @property
    def gpu_bytes(self) -> int:
        return 0 if self.patcher.load_device == CPU else int(self.patcher.model_size())


@dataclass
class SegmenterRun:
    """Selects for one run of Matte. Once the GPU has been too full, the rest is done on the CPU."""

    managed: ManagedSegmenter
    notes: devices.Notes = ()

    def select(self, pixels: Tensor, hint: Hint, candidate: int = 0) -> Selection:
        segmenter, patcher = self.managed.segmenter, self.managed.patcher
        if not self.notes:
            with suppress(FullGpuError), enough_memory("Use a smaller segmenter."):
                # Its plain layers cannot work in part, and any other model may push some off.
                memory.load_models_gpu([patcher], segmenter.working_bytes, force_full_load=True)
                return segmenter.select(pixels, hint, candidate)
            devices.unload(patcher.load_device, lambda each: each is patcher)
            self.notes = (cpu_took_over(patcher.load_device, "run the segmenter"),)
        found = cpu_segmenter(self.managed.path).select(pixels, hint, candidate)
        return Selection(found.mask, found.notes + self.notes, found.candidates)


def load_managed(path: Path, device: str) -> ManagedSegmenter:
    from ...matting.select.loading import load_segmenter

    working = devices.working_device(device)
    resting = devices.resting_device(working)
    segmenter = cpu_segmenter(path) if working == CPU else load_segmenter(path, device=resting)
    return ManagedSegmenter(segmenter, ModelPatcher(segmenter.network, working, resting), path)


def cpu_segmenter(path: Path) -> Segmenter:
    """Return the one that Prompt Editor and a run on the CPU share, and with it its encoding."""
    return kept_segmenter(path, fingerprint(path))


@lru_cache(maxsize=1)
def kept_segmenter(path: Path, key: str) -> Segmenter:
    """Hold one between clicks. ComfyUI's cache may hold it for longer."""
    from ...matting.select.loading import load_segmenter

    segmenter = _in_memory[key] = _in_memory.get(key) or load_segmenter(path, device="cpu")
    return segmenter


@dataclass(frozen=True)
class RemovalSelector:
    """Core's BACKGROUND_REMOVAL model. It takes no prompt, so it is shown only what a box holds."""

    model: Any

    def select(self, pixels: Tensor, hint: Hint, candidate: int = 0) -> Selection:
        if hint.points or hint.not_points or candidate:
            raise MattingError(
                "A background removal model takes a box, but no points and no candidate.",
                "Take those away, or connect Load Segmenter in its place.",
            )
        height, width, _ = pixels.shape
        x0, y0, x1, y1 = hint.box or (0, 0, width, height)
        shown = _span(y0, y1, BOX_CONTEXT), _span(x0, x1, BOX_CONTEXT)
        found, mask = pixels.new_zeros(2, height, width)
        found[shown] = self.model.encode_image(pixels[shown][None])[0]
        boxed = _span(y0, y1), _span(x0, x1)
        mask[boxed] = found[boxed]
        return Selection(mask, (), 1)


def _span(start: float, end: float, context: float = 0) -> slice:
    margin = (end - start) * context
    return slice(max(0, math.floor(start - margin)), math.ceil(end + margin))
