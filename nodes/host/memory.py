"""What ComfyUI holds at this moment."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass

import comfy.model_management as management
import psutil
import torch

from ...core.text import format_memory


@dataclass(frozen=True)
class DeviceMemory:
    """Used and free count every program. The peak is ComfyUI's own since it started."""

    device: str
    total_bytes: int
    used_bytes: int
    free_bytes: int
    peak_bytes: int | None


@dataclass(frozen=True)
class ModelMemory:
    name: str
    device: str
    on_device_bytes: int
    off_device_bytes: int


@dataclass(frozen=True)
class MemorySnapshot:
    devices: tuple[DeviceMemory, ...]
    """ComfyUI's own device comes first."""
    models: tuple[ModelMemory, ...]

    def __str__(self) -> str:
        lines = [
            f"{d.device}: {format_memory(d.used_bytes)} used, {format_memory(d.free_bytes)} free; "
            f"peak {'unknown' if d.peak_bytes is None else format_memory(d.peak_bytes)}."
            for d in self.devices
        ]
        models = [
            f"{m.name}: {format_memory(m.on_device_bytes)} on {m.device}, "
            f"{format_memory(m.off_device_bytes)} off it."
            for m in self.models
        ]
        return "\n".join(lines + (models or ["No model is loaded."]))

    def to_json(self) -> dict[str, object]:
        return {"devices": [*map(asdict, self.devices)], "models": [*map(asdict, self.models)]}


def take_snapshot() -> MemorySnapshot:
    own = management.get_torch_device()
    gpus = range(torch.cuda.device_count() if own.type == "cuda" else 0)
    devices = dict.fromkeys([own, *(torch.device("cuda", n) for n in gpus), torch.device("cpu")])
    models = [
        ModelMemory(
            type(patcher.model).__name__,
            str(patcher.load_device),
            int(patcher.loaded_size()),
            int(patcher.model_size() - patcher.loaded_size()),
        )
        for patcher in management.loaded_models()
        if patcher is not None  # ComfyUI holds them weakly
    ]
    return MemorySnapshot(tuple(map(_device_memory, devices)), tuple(models))


def _device_memory(device: torch.device) -> DeviceMemory:
    total, free = int(management.get_total_memory(device)), int(management.get_free_memory(device))
    return DeviceMemory(str(device), total, total - free, free, _peak_bytes(device))


def _peak_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if device.type != "cpu":
        return None
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
