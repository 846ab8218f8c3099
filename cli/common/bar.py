"""A progress bar on stderr, shown only on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.progress import Progress
from ...core.text import printable


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    from tqdm import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    off = sys.stderr is None or not sys.stderr.isatty()
    with tqdm(desc=printable(label), total=1, bar_format=layout, leave=False, disable=off) as bar:
        yield lambda done: bar.update(min(done, 1) - bar.n)
