"""What a resharded folder remembers of the Hugging Face folder that it was made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ...core.errors import CheckpointError, LayoutError
from ...core.layout import KEYS, Layout
from ..config import Config
from ..reading.json_files import read_object
from .names import Naming


@dataclass(frozen=True)
class Origin:
    """It is saved beside the layout's own keys, so that the file is also a layout file."""

    layout: Layout | None = None
    naming: Naming | None = None
    unfused: bool = False
    shards: Mapping[str, str] = field(default_factory=dict)
    """The file of each tensor."""
    base_config: Mapping[str, Any] = field(default_factory=dict)
    """Of a LoRA: what is known of its base model."""
    stored_names: Mapping[str, str] = field(default_factory=dict)
    """Of a LoRA: its tensors' names in its file, by their plain names."""

    def to_json(self) -> dict[str, Any]:
        tables = {key: getattr(self, key) for key in _TABLES if getattr(self, key)}
        naming = {"naming": asdict(self.naming)} if self.naming else {}
        layout = self.layout.to_json() if self.layout else {}
        return {**layout, UNFUSED: self.unfused, "origin": {**naming, **tables}}

    @classmethod
    def read(cls, path: Path) -> Origin:
        """Read a manifest, if there is one."""
        if not path.is_file():
            return cls()
        content = read_object(path)
        try:
            origin = content.get("origin", {})
            tables = {key: dict(origin.get(key, {})) for key in _TABLES}
            naming = Naming(**origin["naming"]) if "naming" in origin else None
            layout = Layout.from_mapping(content) if content.keys() & KEYS else None
        except (AttributeError, TypeError, ValueError, LayoutError) as error:
            raise _damaged(path) from error
        names = (*tables["shards"].values(), *tables["stored_names"].values())
        choices = [(getattr(naming, f.name), f.default) for f in fields(Naming)] if naming else []
        if any(type(a) is not type(b) for a, b in (*choices, *((name, "") for name in names))):
            raise _damaged(path)
        return cls(layout, naming, bool(Config(content, path).flag(UNFUSED)), **tables)


UNFUSED = "enable_canonical_hf_struct"
_TABLES = ("shards", "base_config", "stored_names")


def _damaged(path: Path) -> CheckpointError:
    return CheckpointError(
        path, "this is not as Weightsmith wrote it.", "Restore it, or delete it."
    )
