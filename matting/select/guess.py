"""One of SAM's masks at the network's own resolution, and what can be read from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate

from ..hints import Box, Hint, Point
from .regions import Array, grown, holes_in, parts_with, rim

SIDE = 1024  # every image is squashed to this square, and prompts are in its pixels
CELL = 4  # such pixels to a logit, each way
CELLS = SIDE // CELL
SURE = 2  # a logit of this is a probability of 0.88
DEPTH = 24  # cells, on average, that a subject reaches in from the frame that cuts it


@dataclass(frozen=True, eq=False)
class Guess:
    logits: Array  # float32 [256, 256], above 0 in the subject

    @classmethod
    def of(cls, box: Box) -> Guess:
        x0, y0, x1, y1 = (round(side / CELL) for side in box)
        logits = np.full((CELLS, CELLS), -SURE, np.float32)
        logits[y0:y1, x0:x1] = SURE
        return cls(logits)

    @property
    def inside(self) -> Array:
        return self.logits > 0

    @property
    def area(self) -> int:
        return int(self.inside.sum())

    @property
    def box(self) -> Box:
        """Its extent. It must not be empty."""
        rows, columns = (CELL * places for places in self.inside.nonzero())
        x0, y0, x1, y1 = map(int, (columns.min(), rows.min(), columns.max(), rows.max()))
        return x0, y0, x1 + CELL, y1 + CELL

    @property
    def stability(self) -> float:
        """The share of it that does not depend on where the logits are cut."""
        return float((self.logits > 1).sum() / max(1, (self.logits > -1).sum()))

    @property
    def rim_share(self) -> float:
        """How much of the frame's edge it holds."""
        return float(self.inside[rim(self.logits.shape)].mean())

    def points(self, count: int) -> tuple[Point, ...]:
        """Return places deep inside it, and far from each other."""
        depth = ndimage.distance_transform_edt(self.inside & ~rim(self.logits.shape))
        rows, columns = np.indices(depth.shape)
        found: list[Point] = []
        while len(found) < count and depth.any():
            row, column = divmod(int(depth.argmax()), len(depth))
            found.append(((column + 0.5) * CELL, (row + 0.5) * CELL))
            depth = np.minimum(depth, np.hypot(rows - row, columns - column) / 3)
        return tuple(found)

    def share_in(self, other: Guess) -> float:
        return float((self.inside & other.inside).sum() / max(1, self.area))

    def overlap(self, other: Guess) -> float:
        """Return the intersection over the union."""
        return float(
            (self.inside & other.inside).sum() / max(1, (self.inside | other.inside).sum())
        )

    def fills(self, box: Guess) -> float:
        """Return how well its extent matches a box."""
        return Guess.of(self.box).overlap(box) if self.area else 0

    def holds(self, point: Point) -> bool:
        column, row = (min(int(place // CELL), CELLS - 1) for place in point)
        return bool(self.logits[row, column] > 0)

    def obeys(self, hint: Hint) -> bool:
        return all(map(self.holds, hint.points)) and not any(map(self.holds, hint.not_points))

    def inverted(self) -> Guess:
        return Guess(-self.logits)

    def widened(self) -> Guess:
        return Guess(grown(self.logits, 1))

    def without(self, other: Guess) -> Guess:
        return Guess(np.minimum(self.logits, -other.logits)).tidied()

    def joined(self, other: Guess) -> Guess:
        return Guess(np.maximum(self.logits, other.logits))

    def blended(self, other: Guess) -> Guess:
        return Guess((self.logits + other.logits) / 2).tidied()

    def completed(self, other: Guess) -> Guess:
        """Add the other's pieces that this lacks, but not where its outline is only looser."""
        lacking = ndimage.binary_opening(other.inside & ~self.inside, np.ones((3, 3)))
        pieces = grown(parts_with(lacking, other.logits - SURE), 2)
        return Guess(np.where(pieces, np.maximum(self.logits, other.logits), self.logits)).tidied()

    def with_holes_of(self, other: Guess) -> Guess:
        return Guess(np.where(holes_in(other.inside), other.logits, self.logits))

    def off_the_rim(self) -> Guess:
        """Drop the parts that only line the frame's edge or fill a corner."""
        kept = parts_with(self.inside, 1 - DEPTH * rim(self.logits.shape))
        return Guess(np.where(self.inside & ~kept, -SURE, self.logits))

    def tidied(self) -> Guess:
        """Fill the holes and drop the islands of which the network is nowhere sure."""
        logits = self.logits
        for _ in ("holes", "islands"):
            logits = -logits
            inside, sure = logits > 0, logits > SURE
            if sure.any():
                logits = np.where(inside & ~parts_with(inside, sure), -SURE, logits)
        return Guess(logits)

    def mask(self, height: int, width: int) -> Tensor:
        """Return float32 [H, W] of 0 and 1."""
        logits = torch.from_numpy(self.logits)[None, None]
        return interpolate(logits, (height, width), mode="bilinear")[0, 0].gt_(0)
