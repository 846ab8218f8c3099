"""Where all of an adapter's updates go in a base model, and whether that is the right model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ...core.errors import Option, WeightsMismatchError
from ...core.tensor_info import Shape
from ...core.text import counted, examples
from .adapter import Adapter, Update
from .description import by_reason, describe
from .families import family_of
from .layers import Found, Layers, Misfit, Place
from .paths import MODEL, layer_path

ABSENT = "the model has no such layer"
NO_NETWORK = "for a text encoder or model that was not given"
OTHER_SHAPE = "the model's layer has another shape"
REPEATED = "another name for a layer that it changes already"
PARTIAL = Option("partial", "Or use only the layers that fit, with {}.")


@dataclass
class Placement:
    adapter: Adapter
    base_weights: Mapping[str, Shape]
    """By path, without the text encoders."""
    placed: list[tuple[Update, tuple[Place, ...]]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why, by layer."""
    misfits: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """Name what has no effect, and any effect that is not that of ComfyUI's own loader."""
        notes = [*self.adapter.notes, *by_reason("Not applied", self.skipped)]
        if any("magnitude" in u.parts and not u.has_column_magnitudes for u, _ in self.placed):
            notes.append(
                "Its DoRA is applied as it was trained. ComfyUI's own loader gives other weights."
            )
        return notes

    def check(self, base: str, *, partial: bool, may_skip: bool) -> None:
        """Raise for a LoRA of another model. Unless `may_skip`, also for any layer with no place.

        With `partial`, one layer that fits is enough.
        """
        lost = [layer for layer, why in self.skipped.items() if why != NO_NETWORK]
        if self.placed and (partial or not lost):
            return
        own = [u for u in self.adapter.updates if layer_path(u.layer).part == MODEL]
        absent = [u.label for u in own if self.skipped.get(u.label) == ABSENT]
        family = family_of({layer_path(u.layer).path: u.shape for u in own[::-1]})
        base_family = family_of(self.base_weights)
        are_others = family and base_family and family[0] != base_family[0]
        if self.misfits:
            more = len(self.misfits) - 1
            problem = self.misfits[0] + f", and so for {counted(more, 'more layer')}" * (more > 0)
        elif absent and (are_others or 2 * len(absent) > len(own) or not may_skip):
            problem = (
                f"it lacks {len(absent):,} of {counted(len(own), 'layer')}: {examples(absent)}"
            )
        elif self.placed and may_skip:
            return
        else:
            raise WeightsMismatchError(
                " ".join(by_reason("Cannot be applied", self.skipped)),
                "Give every model that it was trained on, or use another LoRA.",
                PARTIAL if self.placed else None,
                self.adapter.checkpoint.path,
            )
        made_for = describe(self.adapter).made_for
        named = f" ({sure[1]})" if (sure := family_of(self.base_weights, is_whole=True)) else ""
        raise WeightsMismatchError(
            f"it does not fit {base}{named}: {problem}."
            + (f" It looks made for {made_for}." if made_for else ""),
            "Give the model that it was trained on.",
            PARTIAL if self.placed else None,
            self.adapter.checkpoint.path,
        )


def place(
    adapter: Adapter,
    shapes: Mapping[str, Shape],
    known: Callable[[Update], Found] = lambda update: None,
) -> Placement:
    """Find the updates among a base's tensors. What `known` finds a place for goes there."""
    parts = Layers.by_part(shapes)
    groups: dict[str, list[Update]] = defaultdict(list)
    for update in adapter.updates:
        groups[layer_path(update.layer).part].append(update)
    trials = _assigned(groups, parts)
    is_an_encoder = any(group != MODEL and t.part == MODEL for group, t in trials.items())
    weights = parts[MODEL].weights if MODEL in parts else {}
    placement = Placement(adapter, weights, skipped=dict(adapter.unread))
    taken: set[tuple[str, Found]] = set()
    for group, updates in groups.items():
        is_given = group in trials or (group == MODEL and not is_an_encoder)
        for index, update in enumerate(updates):
            ours, theirs = trials[group].found[index] if group in trials else None, known(update)
            found = theirs if isinstance(theirs, tuple) else ours or theirs
            if (update.kind, found) in taken:
                placement.skipped[update.label] = REPEATED
            elif isinstance(found, tuple):
                taken.add((update.kind, found))
                placement.placed.append((update, found))
            elif found:
                placement.skipped[update.label] = OTHER_SHAPE
                placement.misfits.append(found.problem)
            else:
                placement.skipped[update.label] = ABSENT if is_given else NO_NETWORK
    return placement


@dataclass(frozen=True)
class _Trial:
    """A LoRA's updates for one network, looked for in one of the base's."""

    part: str
    found: list[Found]

    @property
    def score(self) -> tuple[int, int]:
        fitting = sum(isinstance(found, tuple) for found in self.found)
        return fitting, sum(isinstance(found, Misfit) for found in self.found)


def _assigned(groups: Mapping[str, list[Update]], parts: Mapping[str, Layers]) -> dict[str, _Trial]:
    """Writers number the text encoders differently, so names and shapes count before numbers."""
    encoders = [part for part in parts if part != MODEL]
    trials = []
    for group, updates in groups.items():
        order = ([MODEL], encoders) if group == MODEL else (encoders or [MODEL],)
        for choice in order:
            tried = [_best_trial(updates, part, parts[part]) for part in choice if part in parts]
            if tried := [trial for trial in tried if any(trial.score)]:
                trials += [(group, trial) for trial in tried]
                break
    trials.sort(
        key=lambda t: (t[0] == MODEL, t[1].score[0], t[0][:1] == t[1].part[:1]), reverse=True
    )
    chosen: dict[str, _Trial] = {}
    owners: dict[str, str] = {}
    for group, trial in trials:
        if group not in chosen and owners.setdefault(trial.part, group[:1]) == group[:1]:
            chosen[group] = trial
    return chosen


def _best_trial(updates: list[Update], part: str, layers: Layers) -> _Trial:
    paths, trials = [layer_path(update.layer).path for update in updates], []
    for translation in layers.translations:
        pairs = zip(updates, paths, strict=True)
        trials.append(_Trial(part, [layers.find(u, path, translation) for u, path in pairs]))
        if trials[-1].score[0] == len(updates):
            break
    return max(trials, key=lambda trial: trial.score)
