"""What a merge did."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...core.text import counted, examples


@dataclass(frozen=True)
class MergeReport:
    """How the adapters' tensors were used."""

    merged: int
    """Weights that gained an update, counted once for each adapter."""
    replaced: tuple[str, ...]
    added: tuple[str, ...]
    notes: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    """Layers of the adapters that were left out. The notes say why."""
    trigger_words: tuple[str, ...] = ()
    adapters: int = 1
    is_a_check: bool = False
    """Whether nothing is going to be written."""

    def named(self, name: str) -> MergeReport:
        """Say in each note which of several adapters it is about."""
        return replace(self, notes=tuple(f"{name}: {note}" for note in self.notes))

    def __add__(self, other: MergeReport) -> MergeReport:
        return MergeReport(
            self.merged + other.merged,
            self.replaced + other.replaced,
            self.added + other.added,
            self.notes + other.notes,
            self.skipped + other.skipped,
            tuple(dict.fromkeys(self.trigger_words + other.trigger_words)),
            self.adapters + other.adapters,
        )

    def __str__(self) -> str:
        what = f"the adapter into {counted(self.merged, 'weight')}"
        if self.adapters > 1:
            what = f"{self.adapters} adapters, with {counted(self.merged, 'update')} to weights"
        lines = [
            f"Would merge {what}. Nothing was written." if self.is_a_check else f"Merged {what}."
        ]
        if self.replaced:
            lines.append(f"Replaced by the adapter's own: {examples(self.replaced)}.")
        if self.added:
            lines.append(
                f"Added: {examples(self.added)}. The config is still the base's, so load the "
                "result with the class and the labels that the adapter was trained with."
            )
        if self.trigger_words:
            lines.append(f"Trigger words: {examples(self.trigger_words, 20)}.")
        return "\n".join((*lines, *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "merged": self.merged,
            "replaced": list(self.replaced),
            "added": list(self.added),
            "skipped": list(self.skipped),
            "trigger_words": list(self.trigger_words),
            "notes": list(self.notes),
        }
