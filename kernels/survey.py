"""Try the registry on this machine, and report which back end takes what."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass

import torch

from ..core.ggml import BLOCK_TYPES
from ..core.scheme import WHOLE, Scheme
from .dequantize.operands import Operands
from .dequantize.operation import DEQUANTIZE
from .devices import CPU, enough_memory, resolve_device
from .nn.attention import ATTEND
from .nn.convolution import CONVOLVE, CONVOLVE_ANY
from .nn.lora import MERGE_LORA
from .quantize.encode import QUANTIZE
from .registry import AnyOperation, Call

OPERATIONS: list[AnyOperation] = [DEQUANTIZE, QUANTIZE, MERGE_LORA, CONVOLVE, CONVOLVE_ANY, ATTEND]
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
# The kinds of call that an operation tells apart. The device is filled in.
SAMPLE_CALLS: dict[AnyOperation, dict[str, Call]] = {
    DEQUANTIZE: {name: Call(CPU, torch.bfloat16, (), s) for name, s in SAMPLE_SCHEMES.items()},
    CONVOLVE: {"3x3 in float32": Call(CPU, shape=(1, 512, 128, 128))},
    CONVOLVE_ANY: {"float32": Call(CPU), "float16": Call(CPU, torch.float16)},
}


@dataclass(frozen=True)
class KernelChoice:
    operation: str
    scheme: str
    back_end: str
    runs_on: str
    passed_over: dict[str, str]
    """The back ends that would come first on the device, each with why it cannot run."""


@dataclass(frozen=True)
class KernelReport:
    choices: dict[str, list[KernelChoice]]
    """By device: the one that was asked for, and then the CPU, which takes over from a full GPU."""
    back_ends: dict[str, dict[str, list[str]]]
    """Each operation's back ends, best first, and what they need."""

    def __str__(self) -> str:
        lines = []
        for device, choices in self.choices.items():
            lines.append(f"On {device}:")
            for c in choices:
                moved = f", on {c.runs_on}" * (c.runs_on != device)
                lines.append(f"  {c.operation:25}{c.scheme:24}{c.back_end}{moved}")
            reasons = ((c.operation, *item) for c in choices for item in c.passed_over.items())
            lines += dict.fromkeys(f"  {what}: not {name} ({why})." for what, name, why in reasons)
        lines.append("Back ends, best first, and what they need:")
        for operation, back_ends in self.back_ends.items():
            each = (name + f" ({', '.join(n)})" * bool(n) for name, n in back_ends.items())
            lines.append(f"  {operation:25}{', '.join(each)}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        first, *others = (
            {"device": device, "kernels": [asdict(choice) for choice in choices]}
            for device, choices in self.choices.items()
        )
        return {**first, "other_devices": others, "back_ends": self.back_ends}


@torch.no_grad()
@enough_memory("Free some, or choose another device.")
def survey_kernels(
    device: torch.device | str = "auto", others: Iterable[AnyOperation] = ()
) -> KernelReport:
    """Report on this layer's operations, and on `others` from the layers above."""
    operations = [*OPERATIONS, *others]
    choices = {
        str(each): [
            _choice(operation, label, call._replace(device=each))
            for operation in operations
            for label, call in SAMPLE_CALLS.get(operation, {"all": Call(CPU)}).items()
        ]
        for each in dict.fromkeys((resolve_device(device), CPU))
    }
    back_ends = {
        operation.name: {b.name: [need.text for need in b.needs] for b in operation.back_ends}
        for operation in operations
    }
    return KernelReport(choices, back_ends)


def _choice(operation: AnyOperation, label: str, call: Call) -> KernelChoice:
    moved = call._replace(device=operation.device_for(call.device))
    if operation is DEQUANTIZE and call.scheme:  # so that a kernel that cannot compile shows
        out = torch.empty(SAMPLE_ROWS, SAMPLE_COLUMNS, dtype=call.dtype, device=moved.device)
        operation.run(moved, _zeros(call.scheme).to(moved.device), out)
    reasons = {}
    for back_end in operation.back_ends:
        if (reason := back_end.why_not(call)) is None:
            break
        reasons[back_end.name] = reason
    chosen = operation.back_end_for(moved)
    return KernelChoice(operation.name, label, chosen.name, str(moved.device), reasons)


def _zeros(scheme: Scheme) -> Operands:
    rows, columns, block = SAMPLE_ROWS, SAMPLE_COLUMNS, scheme.blocks(SAMPLE_COLUMNS)
    row_bytes = columns // block.values * block.nbytes if block else columns * scheme.bits // 8
    codes = torch.zeros(rows, row_bytes, dtype=torch.uint8)
    codes = codes.view(1, -1) if scheme.packing == "awq" else codes
    size = scheme.group[1] or columns
    scales = None if scheme.block_type else torch.ones(rows, columns // size)
    return Operands(scheme, rows, columns, codes, size, torch.ones(1 << scheme.bits), scales)
