"""SDMatte from ComfyUI's model folders, under its memory manager."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import comfy.model_management as memory
import torch
from comfy.model_patcher import ModelPatcher
from comfy.ops import manual_cast
from torch import nn

from ...kernels.devices import CPU
from ...kernels.nn.convolution import Conv
from ...kernels.workspace import cpu_took_over
from ...matting.sdmatte.host import Host
from . import devices
from .feedback import node_progress

if TYPE_CHECKING:
    from ...matting.sdmatte.model import SDMatte


CLIP_VOCABULARY = Path(memory.__file__).with_name("sd1_tokenizer")


class _OffloadableConv(manual_cast.Conv2d, Conv):
    """ComfyUI fetches the weights, and our registry convolves."""


# ComfyUI's layers fetch their weights to their input's device and type, so it may offload any.
OFFLOADABLE = {
    Conv: _OffloadableConv,
    nn.Linear: manual_cast.Linear,
    nn.GroupNorm: manual_cast.GroupNorm,
    nn.LayerNorm: manual_cast.LayerNorm,
}


class ComfyHost(Host):
    """On a full GPU, first all weights leave it, and then the work does, until the next run."""

    def __init__(self, patcher: ModelPatcher) -> None:
        self.patcher, self.device = patcher, patcher.load_device
        self.notes: devices.Notes = ()
        self._working_bytes = 0
        self._has_unloaded = False

    def start_run(self, working_bytes: int) -> None:
        """Load as many layers as leave room for the work."""
        self.notes, self._working_bytes, self._has_unloaded = (), working_bytes, False
        self.patcher.model.work_on(self.device)
        self._load()

    def spare_bytes(self, device: torch.device) -> int:
        shares_memory = device.type in ("cpu", "mps")  # which would swap, and never run out
        return 0 if shares_memory else devices.spare_bytes(device)

    def make_room(self) -> bool:
        if self.device == CPU or self.notes:
            return False
        if self._has_unloaded:
            self.patcher.model.work_on(CPU, torch.float32)
            self.notes = (cpu_took_over(self.device, "run SDMatte"),)
        else:
            devices.unload(self.device)
            self._has_unloaded = True
        return True

    @contextmanager
    def replacing_weights(self) -> Iterator[None]:
        """ComfyUI has counted the old weights, and may have pinned them."""
        devices.unload(self.device, lambda patcher: patcher is self.patcher)
        self.patcher.size = 0  # has it count again
        yield
        if not self._has_unloaded:
            self._working_bytes *= 2
            self._load()

    def _load(self) -> None:
        with suppress(torch.cuda.OutOfMemoryError):  # the layers then stay offloaded
            memory.load_models_gpu([self.patcher], self._working_bytes)


@dataclass(frozen=True)
class ManagedModel:
    """An SDMatte whose layers ComfyUI moves on and off the GPU, for as long as this is held."""

    sdmatte: SDMatte
    host: ComfyHost


def load_model(path: Path, precision: str, variant: str, device: str) -> ManagedModel:
    from ...matting.sdmatte.loading import load_sdmatte

    working = devices.working_device(device)
    resting = devices.resting_device(working)
    model = load_sdmatte(
        path,
        variant=variant,
        tokenizer=CLIP_VOCABULARY,
        device=resting,
        dtype=devices.auto_precision(working) if precision == "auto" else precision,
        progress=node_progress(),
    )
    for layer in model.network.modules():
        layer.__class__ = OFFLOADABLE.get(type(layer), type(layer))
    host = ComfyHost(ModelPatcher(model.network, working, resting))
    return ManagedModel(model.hosted_by(host), host)
