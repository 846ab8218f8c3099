"""Where Weightsmith keeps what it can make or fetch again."""

from __future__ import annotations

import os
import sys
from pathlib import Path


def user_folder() -> Path:
    """Return our folder in the user's cache. XDG_CACHE_HOME decides on every system, if set."""
    if (base := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        return base / "weightsmith"
    usual = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
    local = os.environ.get("LOCALAPPDATA") if usual == "AppData/Local" else None
    return Path(local or Path.home() / usual) / "weightsmith"
