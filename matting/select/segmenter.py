"""A loaded SAM 2.1, as a selector."""

from __future__ import annotations

import threading
import zlib
from functools import lru_cache, partial

from torch import Tensor

from ...formats.names.adapt import AdaptReport
from ...kernels.devices import enough_memory
from ..hints import Hint
from .chooser import Chooser
from .guess import SIDE
from .network import Network
from .selection import Selection

KEPT_PROMPTS = 32  # with their masks, since each further click asks about the earlier ones again


class Segmenter:
    """Selects by a box and points, or finds the main subject. Threads may share one."""

    working_bytes = 1 << 30
    """For encoding an image, beside the weights: twice what any size took on a CPU."""

    def __init__(
        self, network: Network, variant: str, report: AdaptReport, notes: tuple[str, ...]
    ) -> None:
        self.network = network
        self.variant = variant
        self.report = report
        self.notes = notes
        self._lock = threading.Lock()
        self._last: tuple[object, Chooser] | None = None

    @property
    def summary(self) -> str:
        return "\n".join((f"Loaded {self.variant}: {self.report}", *self.notes))

    def to_json(self) -> dict[str, object]:
        return {"variant": self.variant, **self.report.to_json(), "notes": list(self.notes)}

    def select(self, pixels: Tensor, hint: Hint, candidate: int = 0) -> Selection:
        """Find in pixels [H, W, 3] what the hint's box and points mean, or else the main subject.

        Candidate 0 is the whole object, and higher ones step through the others and start over.
        The last image's encoding is kept, so a further prompt on it is quick.
        """
        height, width, _ = pixels.shape
        hint = hint.scaled(SIDE / width, SIDE / height)
        with self._lock, enough_memory("Run the segmenter on the CPU, or use a smaller one."):
            choice = self._chooser(pixels).choose(hint)
        if not choice.guesses:
            return Selection(pixels.new_zeros(height, width), choice.notes)
        count = len(choice.guesses)
        notes = choice.notes if candidate % count == 0 else ()
        if candidate >= count:
            notes += (f"There is no candidate {candidate} here, so this is {candidate % count}.",)
        mask = choice.guesses[candidate % count].mask(height, width)
        return Selection(mask.to(pixels.device), notes, count)

    def _chooser(self, pixels: Tensor) -> Chooser:
        key = pixels.shape, zlib.crc32(pixels.detach().cpu().contiguous().numpy().data)
        if self._last is None or self._last[0] != key:
            decode = partial(self.network.decode, self.network.encode(pixels))
            self._last = key, Chooser(lru_cache(KEPT_PROMPTS)(decode))
        return self._last[1]
