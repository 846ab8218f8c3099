"""What the system can do to a command: stop it, take its streams, or refuse it memory."""

from __future__ import annotations

import errno
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from ...core.errors import WeightsmithError

STOP_SIGNALS = ("SIGTERM", "SIGHUP", "SIGBREAK")  # no system has all three
READER_LEFT = (errno.EPIPE, errno.EINVAL)  # as `| head` does; the second is Windows' word for it
_NO_MEMORY = re.compile(
    "out of memory|allocate memory|not enough memory|bad_alloc|start new thread"
    "|failed to map segment|paging file is too small",
    re.IGNORECASE,
)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def stopping_like_ctrl_c() -> Iterator[None]:
    """Raise Stopped on a signal that would end the process with no clean-up."""

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a repeat would cut the clean-up short
        raise Stopped(number)

    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as restore:
        for number in signal.Signals if is_main else ():
            if number.name in STOP_SIGNALS and signal.getsignal(number) == signal.SIG_DFL:
                restore.callback(signal.signal, number, signal.signal(number, stop))
        yield


@contextmanager
def explaining_no_memory() -> Iterator[None]:
    """torch, threads and the loader of libraries each have their own words for it."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError, ImportError) as error:
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        advice = "Close other programs, or try a smaller input."
        raise WeightsmithError("there is not enough memory for this.", advice) from error


def show(text: str) -> None:
    """Write to stdout, with whatever is waiting in its buffer."""
    try:
        _write(sys.stdout, text)
    except OSError as error:
        if error.errno not in READER_LEFT:
            problem = f"cannot write to stdout ({error.strerror})."
            raise WeightsmithError(problem, "Send it somewhere else.") from error


def complain(message: str) -> None:
    with suppress(OSError):
        _write(sys.stderr, f"weightsmith: {message}\n")


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # it was closed before the start
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again at exit
        raise
