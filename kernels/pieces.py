"""Work through a matrix in runs of rows that fit a device's memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from .devices import is_out_of_memory
from .registry import logger

BYTES_PER_VALUE = 32  # the most that any back end holds at once for each value of a piece
MIN_PIECE_VALUES = 1 << 16  # a device without room for this many is not worth using


@dataclass
class Workspace:
    """A device and how many values it takes at once. Running out of memory lowers both for good."""

    device: torch.device
    piece_values: int

    @classmethod
    def within(cls, device: torch.device, memory_bytes: int) -> Workspace:
        return cls(device, max(1, memory_bytes // BYTES_PER_VALUE))

    def piece_rows(self, columns: int, multiple: int) -> int:
        return max(1, self.piece_values // columns // multiple) * multiple

    def run(
        self, work: Callable[[int, int, torch.device], None], rows: int, columns: int, multiple: int
    ) -> None:
        """Call `work(start, stop, device)` over all rows, cut at multiples of `multiple`."""
        start = 0
        while start < rows:
            stop = min(start + self.piece_rows(columns, multiple), rows)
            try:
                work(start, stop, self.device)
                start = stop
            except RuntimeError as error:
                if self.device.type == "cpu" or not is_out_of_memory(error):
                    raise
                self._retreat((stop - start) * columns, can_halve=stop - start > multiple)

    def _retreat(self, failed_values: int, *, can_halve: bool) -> None:
        if can_halve and failed_values > MIN_PIECE_VALUES:
            self.piece_values = failed_values // 2
        else:
            logger.warning("%s is out of memory. Going on with the CPU.", self.device)
            self.device = torch.device("cpu")
