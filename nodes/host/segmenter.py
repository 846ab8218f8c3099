"""What Matte selects with: our segmenter under ComfyUI's memory manager, or core's own model."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import comfy.model_management as memory
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...core.errors import MattingError
from ...matting.hints import Hint
from ...matting.select.selection import Selection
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


def load_managed(path: Path, device: str) -> ManagedSegmenter:
    from ...matting.select.loading import load_segmenter

    resting, working = memory.unet_offload_device(), memory.get_torch_device()
    if "cpu" in (device, working.type):
        resting = working = torch.device("cpu")
        segmenter = cpu_segmenter(path)
    else:
        segmenter = load_segmenter(path, device=resting)
    return ManagedSegmenter(segmenter, ModelPatcher(segmenter.network, working, resting))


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
    reload_others: Callable[[], object]
    """The model makes room for itself on the GPU, and may push SDMatte off it."""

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
        self.reload_others()
        boxed = _span(y0, y1), _span(x0, x1)
        mask[boxed] = found[boxed]
        return Selection(mask, (), 1)


def _span(start: float, end: float, context: float = 0) -> slice:
    margin = (end - start) * context
    return slice(max(0, math.floor(start - margin)), math.ceil(end + margin))
