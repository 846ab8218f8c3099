"""Layout files: a layout as JSON or YAML, or a whole config of MindSpeed-MM's converter."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.errors import LayoutError, WeightsmithError
from ...core.layout import KEYS, MAX_RANKS, STAGE_KEYS, Layout
from ...core.text import examples, quoted
from ...loaders.config import Config
from ...loaders.reading.typed_files import parse_json_or_yaml, read_typed, unknown_keys

HF, DCP, MEGATRON_DCP = "hf", "dcp", "dcp-megatron"
FORMATS = (HF, DCP, MEGATRON_DCP)
MAX_WRAPPERS = 4  # the converter's name, its subcommand and "cfg"

Settings = dict[str, Any]
"""What a layout file holds."""
Locate = Callable[[str], Path]
"""Turns a folder's name in a layout into its path. It may raise to refuse the folder."""

_LAYER_COUNTS = ("llm_num_layers", "vit_num_layers", "audio_num_layers")
_COUNTS = (*_LAYER_COUNTS, "num_experts", "num_key_value_heads", "make_vocab_size_divisible_by")
_SWITCHES = (
    *("save_vit_only", "tie_word_embeddings", "transformer_engine"),
    *("enable_canonical_hf_struct", "new_transformers_weight_key"),
)
_FOLDERS = ("mm_dir", "save_hf_dir", "source_dir", "target_dir", "hf_dir", "llm_hf_dir")
_LAYOUTS = ("parallel_config", "source_parallel_config", "target_parallel_config")
_GROUPS = (*_LAYOUTS, "hf_config", "llm_hf_config", "common_model_config")
_OPTIONS = (*_COUNTS, *_SWITCHES, *_FOLDERS, "model_prefix")
_KNOWN = (*KEYS, *_OPTIONS, *_GROUPS)
# These change nothing about how weights are cut.
_PASSIVE = (
    *("trust_remote_code", "subcommand", "config", "plan", "origin", "vit_pp_size"),
    *("pp_size", "vpp_size", "dp_size", "cp_size", "sp_size"),
)
_MISTAKEN = {
    "tp": "tp_size",
    "ep": "ep_size",
    "pp": "llm_pp_layers",
    "pp_layers": "llm_pp_layers",
    "tensor_model_parallel_size": "tp_size",
    "expert_model_parallel_size": "ep_size",
    "pipeline_model_parallel_size": "llm_pp_layers",
}


@dataclass(frozen=True)
class Recipe:
    """What to reshard to, and how."""

    target: Layout | str
    """A layout, or one of FORMATS."""
    source_layout: Layout | None = None
    switches: frozenset[str] = frozenset()
    """The options that are true."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """The options that are numbers, without those left at 0."""
    folders: Mapping[str, str] = field(default_factory=dict)
    """As they are written. `folder` finds one."""
    model_prefix: str = ""
    locate: Locate = Path
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """What it was read from."""

    def folder(self, *keys: str) -> Path | None:
        """Return the first of some folders that the file names."""
        return next((self.locate(self.folders[key]) for key in keys if key in self.folders), None)

    @property
    def layout(self) -> Layout | None:
        """The layout of rank files that this file describes, whichever way it converts."""
        return self.source_layout or (self.target if isinstance(self.target, Layout) else None)


class _Options(Config):
    def refuse(self, problem: str) -> None:
        raise LayoutError(problem, "Correct it.")

    def name(self, key: str) -> str:
        text = self.text(key) or ""
        if re.search(r"[\0-\x1f\ufffd]", text):  # in double quotes, C:\new has a line break
            raise LayoutError(
                f"{key} is not a name: {quoted(text)}.",
                "Write paths with / for each \\, and save the file as UTF-8.",
            )
        return text


@contextmanager
def _as_layout_errors(path: Path | None = None) -> Iterator[None]:
    try:
        yield
    except WeightsmithError as error:
        raise LayoutError(error.problem, error.advice, path=path) from error


def read_layout(
    path: str | os.PathLike[str], locate: Locate | None = None, layout: Settings | None = None
) -> Recipe:
    """Read a layout file. Its folders are looked for in the working directory, then beside it."""
    path = Path(path)
    if not os.path.isfile(path):  # noqa: PTH113
        raise LayoutError(
            "there is no such file.", f"Give a layout file or {', '.join(FORMATS)}.", path=path
        )

    def here_or_beside(name: str) -> Path:
        places = Path(os.path.expanduser(name)), path.parent / name  # noqa: PTH111
        return next(filter(os.path.exists, places), places[0])

    with _as_layout_errors(path):
        recipe = parse_layout(read_typed(path), locate or here_or_beside, layout)
    return replace(recipe, files=(path,))


@_as_layout_errors()
def parse_layout(text: str, locate: Locate = Path, layout: Settings | None = None) -> Recipe:
    """Read the text of a layout file, or the name of one of FORMATS."""
    if (name := text.strip().lower()) not in FORMATS:
        return recipe_of(parse_json_or_yaml(text), locate, layout)
    if layout:
        raise LayoutError(
            f"{name} has no parallel layout, but one was given too.", "Remove either."
        )
    return Recipe(name)


@_as_layout_errors()
def recipe_of(settings: object, locate: Locate = Path, layout: Settings | None = None) -> Recipe:
    """Read what a layout file holds. If another `layout` is given, this only adds options."""
    top = _unwrapped(settings)
    groups = {key: _mapping(top.get(key), key) for key in _GROUPS}
    _check_places(top, groups)
    values = {**(layout or {}), **top, **groups["common_model_config"], **groups["hf_config"]}
    if llm := groups["llm_hf_config"].get("hf_dir") or top.get("llm_hf_dir"):
        values["llm_hf_dir"] = llm
    keys = [*top, *(key for group in groups.values() for key in group)]
    unused = unknown_keys([key for key in keys if key not in _PASSIVE], _KNOWN, _MISTAKEN)
    options = _Options({key: v for key, v in values.items() if v not in ("None", "none")})
    target, source = (_layout(layout), None) if layout else _direction(top, groups)
    return Recipe(
        target,
        source,
        frozenset(filter(options.flag, _SWITCHES)),
        {key: count for key in _COUNTS if (count := options.count(key, most=MAX_RANKS))},
        {key: name for key in _FOLDERS if (name := options.name(key))},
        options.name("model_prefix"),
        locate,
        (f"Settings that resharding does not use: {examples(unused, 8)}.",) if unused else (),
    )


def _check_places(top: dict[str, Any], groups: dict[str, dict[str, Any]]) -> None:
    """Refuse a setting that stands where it would not be read, as one wrong indent makes it."""
    layout_group = "target_parallel_config" if "target_parallel_config" in top else _LAYOUTS[0]
    strays = [(key, "at the top") for key in KEYS if key in top and layout_group != _LAYOUTS[0]]
    for name, group in groups.items():
        allowed = KEYS if name in _LAYOUTS else ("hf_dir",) if name == "llm_hf_config" else _OPTIONS
        strays += [(key, f"under {name}") for key in group if key in _KNOWN and key not in allowed]
    if strays:
        key, place = strays[0]
        home = f"under {layout_group}" if key in KEYS else "to the top level"
        raise LayoutError(f"{key} has no effect {place}.", f"Move it {home}.")


def _direction(
    top: dict[str, Any], groups: dict[str, dict[str, Any]]
) -> tuple[Layout | str, Layout | None]:
    if "target_parallel_config" in top:
        source = groups["source_parallel_config"]
        return _layout(groups["target_parallel_config"]), _layout(source) if source else None
    if top.keys().isdisjoint((*KEYS, "parallel_config")) and "mm_dir" in top:
        return (HF if "save_hf_dir" in top else MEGATRON_DCP), None
    layout = _layout({**top, **groups["parallel_config"]})
    return (HF, layout) if "save_hf_dir" in top else (layout, None)


def _layout(settings: dict[str, Any]) -> Layout:
    if all(settings.get(key) is None for key in KEYS):
        raise LayoutError(f"it sets none of {', '.join(KEYS)}.", "Check that it is a layout.")
    # On a command line, and so in some files, a list is text.
    lists = {
        key: parse_json_or_yaml(settings[key])
        for key in STAGE_KEYS
        if type(settings.get(key)) is str
    }
    layout = Layout.from_mapping({**settings, **lists})
    for key, size in (("pp_size", layout.pp_size), ("vpp_size", layout.vpp_size)):
        if _Options(settings).count(key) not in (None, 0, size):
            raise LayoutError(
                f"{key} is {settings[key]}, but llm_pp_layers makes it {size}.",
                "List the layers of each stage there, as [14, 14].",
            )
    return layout


def _unwrapped(settings: object) -> dict[str, Any]:
    top = _mapping(settings, "the layout")
    for _ in range(MAX_WRAPPERS):
        inner = [value for value in top.values() if isinstance(value, Mapping)]
        if len(inner) != 1 or not top.keys().isdisjoint(_KNOWN):
            break
        top = _mapping(inner[0], "the layout")
    return top


def _mapping(value: object, what: str) -> dict[str, Any]:
    """Return a group of settings, in which `a.b: 1` means the same as `a: {b: 1}`."""
    if not isinstance(value, Mapping | None):
        raise LayoutError(
            f"{what} is not a group of settings, such as 'tp_size: 2'.", "Correct it."
        )
    nested: dict[str, Any] = {}
    for key, item in (value or {}).items():
        first, dot, rest = str(key).lstrip("-").partition(".")
        item = {rest: item} if dot else item
        can_join = isinstance(item, Mapping) and isinstance(nested.get(first), Mapping)
        nested[first] = {**nested[first], **item} if can_join else item
    return nested
