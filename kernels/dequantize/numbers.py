"""What codes stand for."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from ..devices import CPU

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@cache
def code_values(number: str, bits: int = 8, bias: int = 0, device: torch.device = CPU) -> Tensor:
    """Return float32 [2^bits]. The result is shared: do not change it."""
    return _code_values(number, bits, bias).to(device, torch.float32)


def _code_values(number: str, bits: int, bias: int) -> Tensor:
    codes = torch.arange(1 << bits)
    match number:
        case "unsigned":
            return (codes - bias).float()
        case "signed":
            return (codes - 2 * (codes & 1 << bits - 1)).float()
        case "e2m1":
            return torch.tensor([*E2M1, *(-value for value in E2M1)])
        case "e4m3":
            return codes.byte().view(torch.float8_e4m3fn).float()
        case "e5m2":
            return codes.byte().view(torch.float8_e5m2).float()
        case "e8m0":
            powers = (2.0 ** (code - 127) for code in range(255))
            return torch.tensor([*powers, torch.nan], dtype=torch.float32)
    raise ValueError(f"Codes of the kind '{number}' need their table.")


def look_up(table: Tensor, codes: Tensor) -> Tensor:
    """Return table[codes] for narrow integers."""
    return table.index_select(0, codes.int().flatten()).view(codes.shape)
