"""Large CPU tensors that are cheap to fill."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ..core.tensor_info import Shape


def empty(shape: Shape, dtype: torch.dtype) -> Tensor:
    """NumPy asks the system for huge pages, which take a fraction of the time to touch first."""
    count = math.prod(shape)
    data = torch.from_numpy(np.empty(max(count, 1) * dtype.itemsize, np.uint8))
    return data.view(dtype)[:count].view(shape)
