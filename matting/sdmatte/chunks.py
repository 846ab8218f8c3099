"""Work through a stream a few items at a time, and fewer when memory runs out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from ...kernels.devices import is_out_of_memory

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_chunks(
    work: Callable[[Sequence[_Item]], Iterable[_Result]], items: Iterable[_Item], count: int
) -> Iterator[_Result]:
    """Yield the results of `work` on `count` items at a time, reading no further ahead.

    Running out of memory halves `count` for good. On a single item it is raised.
    """
    stream = iter(items)
    waiting: list[_Item] = []
    while True:
        waiting += islice(stream, max(0, count - len(waiting)))
        if not waiting:
            return
        taken = min(count, len(waiting))
        try:
            results = work(waiting[:taken])
        except (RuntimeError, MemoryError) as error:
            if taken == 1 or not is_out_of_memory(error):
                raise
            count = taken // 2
            continue  # outside the handler, the traceback no longer holds the failed work's tensors
        del waiting[:taken]
        yield from results
        del results
