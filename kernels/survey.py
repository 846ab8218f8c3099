"""Try the registry on this machine, and report what serves."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import torch

from ..core.ggml import BLOCK_TYPES
from ..core.scheme import WHOLE, Scheme
from .dequantize.numbers import code_values
from .dequantize.operands import Operands
from .devices import resolve_device
from .registry import BACK_ENDS, CONVOLVE, DEQUANTIZE, Operation

# One scheme for each path through the kernels. Group sizes and layouts of scales make no new one.
SAMPLE_SCHEMES = {
    "FP8 E4M3, MXFP8": Scheme("e4m3", 8),
    "FP8 E5M2": Scheme("e5m2", 8),
    "NVFP4, MXFP4": Scheme("e2m1", 4, group=(1, 16)),
    "int8": Scheme("signed", 8, group=(1, WHOLE)),
    "packed int2 to int8": Scheme("unsigned", 4, group=(1, 32), bias=8),
    "GPTQ": Scheme("unsigned", 3, "columns", (1, 128)),
    "AWQ": Scheme("unsigned", 4, "awq", (1, 128)),
    "bitsandbytes NF4, FP4": Scheme("table", 4, "high_first", (1, 64)),
    "ComfyUI W6A8": Scheme("unsigned", 6, "planes", (1, 16), bias=32),
    **{f"GGUF {name}": Scheme.of_blocks(name) for name in BLOCK_TYPES},
}
SAMPLE_ROWS, SAMPLE_COLUMNS = 8, 256


@dataclass(frozen=True)
class KernelChoice:
    operation: str
    scheme: str
    back_end: str
    passed_over: dict[str, str]
    """The better back ends that the operation has, each with why it does not serve."""


@dataclass(frozen=True)
class KernelReport:
    device: str
    choices: tuple[KernelChoice, ...]

    def __str__(self) -> str:
        lines = [f"On {self.device}:"]
        lines += [f"  {c.operation:11} {c.scheme:24} {c.back_end}" for c in self.choices]
        reasons = {item: None for choice in self.choices for item in choice.passed_over.items()}
        return "\n".join(lines + [f"Not {back_end}: {reason}." for back_end, reason in reasons])

    def to_json(self) -> dict[str, object]:
        return {"device": self.device, "kernels": [asdict(choice) for choice in self.choices]}


def survey_kernels(device: torch.device | str = "auto") -> KernelReport:
    """Decode a little of each scheme, so that a kernel that cannot compile here shows as such."""
    device, choices = resolve_device(device), []
    for label, scheme in SAMPLE_SCHEMES.items():
        out = torch.empty(SAMPLE_ROWS, SAMPLE_COLUMNS, dtype=torch.bfloat16, device=device)
        DEQUANTIZE.run(device, scheme, _zeros(scheme).to(device), out)
        choices.append(_choice(DEQUANTIZE, label, device, scheme))
    return KernelReport(str(device), (*choices, _choice(CONVOLVE, "3x3 in float32", device, "")))


def _choice(operation: Operation, label: str, device: torch.device, scheme: object) -> KernelChoice:
    chosen = operation.back_end_for(device, scheme)
    better = [b for b in list(BACK_ENDS)[: list(BACK_ENDS).index(chosen)] if b in operation.kernels]
    reasons = {back_end: str(operation.why_not(back_end, device, scheme)) for back_end in better}
    return KernelChoice(operation.name, label, chosen, reasons)


def _zeros(scheme: Scheme) -> Operands:
    rows, columns, block = SAMPLE_ROWS, SAMPLE_COLUMNS, scheme.blocks(SAMPLE_COLUMNS)
    row_bytes = columns // block.values * block.nbytes if block else columns * scheme.bits // 8
    codes = torch.zeros(rows, row_bytes, dtype=torch.uint8)
    codes = codes.view(1, -1) if scheme.packing == "awq" else codes
    values, size = code_values(scheme.number, scheme.bits, scheme.bias), scheme.group[1] or columns
    return Operands(scheme, rows, columns, codes, values, size, torch.ones(rows, columns // size))
