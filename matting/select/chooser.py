"""Choosing among SAM's guesses on one image: the whole object for a prompt, or the main subject.

Three habits of the network carry this. The largest of its three guesses is the whole object,
though it may run into a plain backdrop. A box around the frame selects the backdrop. And a guess
that is right is stable, which says more than the network's own score: that is low for most wholes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from ..hints import Box, Hint, Point
from .guess import CELLS, SIDE, Guess

FRAME: Box = (0, 0, SIDE, SIDE)
FAIR, MOST, NEARLY_ALL = 0.75, 0.85, 0.9  # of an overlap, a share or a stability
PROBES = 4  # clicks in search of the main subject, and points that hold a guess in place
CANDIDATES = 3
_ARCH = np.sin(np.linspace(0, np.pi, CELLS))
_CENTRALITY = np.outer(_ARCH, _ARCH)

UNSURE = "The segmenter is unsure of this outline. If it is wrong, add a box or more points."
UNSURE_OF_SUBJECT = "The main subject is a guess. If it is wrong, give a box or a point."
NO_SUBJECT = "No subject stands out in this image. Give a box or a point."
MISSED = "The mask does not follow every point. Move or add points, or try another candidate."


@dataclass(frozen=True)
class Choice:
    """Guesses that differ from each other, the best first, and doubts about that one."""

    guesses: tuple[Guess, ...]
    notes: tuple[str, ...] = ()


@dataclass
class Chooser:
    """Chooses on one encoded image. Hints are in the pixels of its square."""

    decode: Callable[[Hint, bool], list[Guess]]

    def choose(self, hint: Hint) -> Choice:
        if hint.box:
            return self._in_box(hint, hint.box)
        if hint.points:
            return self._at_points(hint)
        main = self._main_subject
        if not main.guesses or main.guesses[0].obeys(hint):
            return main
        return self._corrected(hint, main.guesses[0], list(main.guesses[1:]))

    def _in_box(self, hint: Hint, box: Box) -> Choice:
        best, others = self._one(hint), self._several(hint)
        if others[0].obeys(hint) and others[0].overlap(best) > MOST:
            best = best.blended(others[0])
        drawn = Guess.of(box)
        if self._may_miss(best, drawn):
            free = self.choose(replace(hint, box=None)) if hint.points else self._main_subject
            for subject in free.guesses[:1]:
                is_meant = subject.obeys(hint) and subject.share_in(drawn) > FAIR
                if is_meant and FAIR * _score(subject) > _score(best):
                    return free
        if self._is_surrounded and best.share_in(self._backdrop) > FAIR:
            boxed = self._rest.without(drawn.inverted())
            if boxed.area and boxed.share_in(best) < 1 - FAIR and boxed.obeys(hint):
                best, others = self._redrawn(boxed, hint), [best, *others]
        return self._corrected(hint, best, others)

    def _may_miss(self, guess: Guess, drawn: Guess) -> bool:
        """Tell whether a guess may be the backdrop, or only something in a large, loose box."""
        if guess.stability < FAIR:
            return True
        is_large = drawn.area > CELLS**2 / 2
        return is_large and (guess.fills(drawn) < MOST or guess.share_in(self._backdrop) > 0.5)

    def _at_points(self, hint: Hint) -> Choice:
        largest, *parts = self._several(hint)
        whole = self._off_backdrop(largest, hint.points)
        best = self._redrawn(whole, hint) if whole.obeys(hint) else self._one(hint)
        if best.stability < MOST and len(objects := self._objects_at(hint.points)) > 1:
            together = reduce(Guess.joined, (self._redrawn(thing, Hint()) for thing in objects))
            if together.obeys(hint) and together.stability > MOST:
                best, parts = together, [best, *parts]
        return self._corrected(hint, best, [*parts, largest])

    def _objects_at(self, points: Iterable[Point], known: Sequence[Guess] = ()) -> list[Guess]:
        """Return the object at each point that is not in an earlier one."""
        objects: list[Guess] = []
        for point in points:
            if not any(thing.holds(point) for thing in (*known, *objects)):
                objects.append(self._off_backdrop(self._at(point)[0], [point]))
        return objects

    def _corrected(self, hint: Hint, best: Guess, others: list[Guess]) -> Choice:
        """Mend a product that lacks a piece, enforce the points to leave out, and add doubts."""
        if best.stability < NEARLY_ALL and self._is_surrounded and best.overlap(self._rest) > FAIR:
            mended = best.completed(self._rest)
            best, others = mended if mended.obeys(hint) else best, [best, *others]
        for point in hint.not_points:
            if best.holds(point):
                best = self._without_part(best, point, hint.points)
        guesses = _distinct([best, *others])
        if not best.obeys(hint):
            return Choice(guesses, (MISSED,))
        return Choice(guesses, () if best.stability > FAIR else (UNSURE,))

    def _without_part(self, guess: Guess, point: Point, kept: tuple[Point, ...]) -> Guess:
        """Cut away the part at a point. The network lets a box outweigh a point to leave out."""
        parts = [
            part
            for part in self._at(point)
            if part.holds(point) and guess.share_in(part) < FAIR and not any(map(part.holds, kept))
        ]
        if not parts:
            return guess
        return guess.without(max(parts, key=lambda p: (p.stability > FAIR, p.area)).widened())

    @cached_property
    def _main_subject(self) -> Choice:
        salient = self._several(Hint())[0]
        things = (g for g in self._things(salient) if g.stability > 0.5 and g.rim_share < MOST)
        guesses = _distinct(sorted(things, key=_score, reverse=True))
        if not guesses:
            return Choice((), (NO_SUBJECT,))
        best, *others = guesses
        has_rival = any(g.share_in(best) < 0.5 < _score(g) / _score(best) for g in others)
        is_expected = max(best.overlap(salient), best.overlap(self._rest)) > 0.5
        is_sure = best.stability > FAIR and is_expected and not has_rival
        return Choice(guesses, () if is_sure else (UNSURE_OF_SUBJECT,))

    def _things(self, salient: Guess) -> Iterator[Guess]:
        """Yield all that is not backdrop as one, which keeps a pair, and then single objects."""
        if self._rest.area:
            yield (settled := self._redrawn(self._rest, Hint()))
            whole = self._several(Hint(box=self._rest.box))[0]  # with any glass in it
            if whole.stability > MOST:
                yield whole.completed(self._rest).with_holes_of(settled)
        probes = *salient.points(1), (SIDE / 2, SIDE / 2), *self._rest.points(PROBES)
        for thing in self._objects_at(probes, [self._backdrop] if self._is_surrounded else []):
            yield self._redrawn(thing, Hint())

    @cached_property
    def _backdrop(self) -> Guess:
        return self._one(Hint(box=FRAME))

    @cached_property
    def _rest(self) -> Guess:
        return self._backdrop.inverted().off_the_rim()

    @property
    def _is_surrounded(self) -> bool:
        """Whether the backdrop runs around the frame, as in a product shot."""
        return self._backdrop.rim_share > NEARLY_ALL

    def _off_backdrop(self, guess: Guess, points: Iterable[Point]) -> Guess:
        """Take the backdrop out of a guess that ran into it, unless that is what was pointed at."""
        is_object = guess.stability > MOST and not (guess.rim_share > 0.5 and self._is_surrounded)
        if is_object or any(map(self._backdrop.holds, points)):
            return guess
        return guess.without(self._backdrop)

    def _redrawn(self, rough: Guess, hint: Hint) -> Guess:
        """Ask again with a box and points taken from a rough guess, for a cleaner outline."""
        if not rough.area:
            return rough
        again = self._one(replace(hint, box=rough.box, points=hint.points + rough.points(PROBES)))
        return (
            again.completed(rough) if again.obeys(hint) and again.overlap(rough) > FAIR else rough
        )

    def _at(self, point: Point) -> list[Guess]:
        return self._several(Hint(points=(point,)))

    def _one(self, hint: Hint) -> Guess:
        return self.decode(hint, False)[0].tidied()

    def _several(self, hint: Hint) -> list[Guess]:
        return [guess.tidied() for guess in self.decode(hint, True)]


def _score(guess: Guess) -> float:
    """A subject is large, central and distinct, and scenery runs out of the frame."""
    size = float(_CENTRALITY[guess.inside].sum())
    return size * guess.stability**2 * (1 - guess.rim_share) ** 2


def _distinct(guesses: Iterable[Guess]) -> tuple[Guess, ...]:
    kept: list[Guess] = []
    for guess in guesses:
        if guess.area and all(guess.overlap(other) < MOST for other in kept):
            kept.append(guess)
    return tuple(kept[:CANDIDATES])
