"""The processes that torchrun started, if it did."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from ...core.errors import WeightsmithError

WAIT_LIMIT = timedelta(hours=24)  # a rank waits for the slowest one's whole share


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that share a job. The default is to be alone."""

    index: int = 0
    count: int = 1

    def together(self, step: Callable[[], None], *, first_only: bool = False) -> None:
        """Take a step, wait for the others, and raise on every rank if it failed on any."""
        if self.count == 1:
            step()
            return
        import torch.distributed

        problem = None
        try:
            if self.index == 0 or not first_only:
                step()
        except WeightsmithError as error:
            problem = error
        problems: list[WeightsmithError | None] = [None] * self.count
        torch.distributed.all_gather_object(problems, problem)
        if first := next(filter(None, problems), None):
            raise first


ALONE = Ranks()


@contextmanager
def launched_ranks() -> Iterator[Ranks]:
    """Join the other processes, and take this one's GPU."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "TORCHELASTIC_RUN_ID" not in os.environ:
        yield ALONE
        return
    import torch.distributed

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.distributed.init_process_group("gloo", timeout=WAIT_LIMIT)  # only words are exchanged
    try:
        yield Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    finally:
        torch.distributed.destroy_process_group()
