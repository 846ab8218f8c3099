"""What happens when memory runs out: smaller pieces first, and then the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

from ..core.progress import Progress, no_progress
from .devices import CPU, is_out_of_memory
from .registry import AnyOperation, Call, Operation, logger

BYTES_PER_VALUE = 32  # the most that any back end holds at once for each value of a piece
MIN_PIECE_VALUES = 1 << 16  # a device without room for this many is not worth using

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass
class Workspace:
    """A device and how many values it takes at once. Running out of memory lowers both for good."""

    device: torch.device
    piece_values: int = 1 << 20
    notes: tuple[str, ...] = ()
    """Why the work left the device, if it did."""

    @classmethod
    def within(cls, device: torch.device, memory_bytes: int) -> Workspace:
        return cls(device, max(1, memory_bytes // BYTES_PER_VALUE))

    def piece_rows(self, columns: int, multiple: int) -> int:
        return max(1, self.piece_values // columns // multiple) * multiple

    def run(
        self, operation: Operation[..., Tensor], *tensors: Tensor, progress: Progress = no_progress
    ) -> Tensor:
        """Do work that cannot be cut up, and return the result on the first tensor's device."""

        def attempt() -> Tensor:
            moved = [tensor.to(operation.device_for(self.device)) for tensor in tensors]
            return operation.run(Call.like(moved[0]), *moved, progress=progress)

        return _until_it_fits(attempt, lambda: self._leave_gpu(operation)).to(tensors[0].device)

    def run_by_rows(
        self,
        operation: AnyOperation,
        work: Callable[[slice, torch.device], None],
        shape: Sequence[int],
        multiple: int = 1,
    ) -> None:
        """Have `work` run the operation on each piece of a matrix, cut at multiples of rows."""
        start, (rows, columns) = 0, shape

        def piece_rows() -> int:
            return min(self.piece_rows(columns, multiple), rows - start)

        def attempt() -> int:
            stop = start + piece_rows()
            work(slice(start, stop), operation.device_for(self.device))
            return stop

        def make_room() -> bool:
            if piece_rows() <= multiple or piece_rows() * columns <= MIN_PIECE_VALUES:
                return self._leave_gpu(operation)
            self.piece_values = piece_rows() * columns // 2
            return True

        while start < rows:
            start = _until_it_fits(attempt, make_room)

    def _leave_gpu(self, operation: AnyOperation) -> bool:
        if operation.device_for(self.device).type == "cpu":
            return False
        self.device, self.notes = CPU, (cpu_took_over(self.device, operation.name),)
        return True


def cpu_took_over(device: torch.device, job: str) -> str:
    """Log that work left a full device, and return the same as a note."""
    note = f"{device} had too little memory to {job}, so the CPU took over."
    logger.warning(note)
    return note


def in_chunks(
    work: Callable[[Sequence[_Item]], Iterable[_Result]],
    items: Iterable[_Item],
    count: int,
    make_room: Callable[[], bool] = lambda: False,
) -> Iterator[_Result]:
    """Yield the results of `work` on `count` items at a time, reading no further ahead.

    This is for a network. Running out of memory halves `count` for good. On a single item it is
    raised, unless `make_room` returns True.
    """
    stream = iter(items)
    waiting = list(islice(stream, count))

    def halve() -> bool:
        nonlocal count
        tried = min(count, len(waiting))
        count = max(1, tried // 2)
        return tried > 1 or make_room()

    while waiting:
        yield from _until_it_fits(lambda: work(waiting[:count]), halve)
        del waiting[:count]
        waiting.extend(islice(stream, max(0, count - len(waiting))))


def _until_it_fits(attempt: Callable[[], _Result], make_room: Callable[[], bool]) -> _Result:
    """Try again after running out of memory, for as long as `make_room` returns True."""
    while True:  # outside the handler, the traceback no longer holds the failed attempt's tensors
        try:
            return attempt()
        except Exception as error:
            if not (is_out_of_memory(error) and make_room()):
                raise
