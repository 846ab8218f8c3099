"""Which files a node may read and write. Workflows come from strangers."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import folder_paths

from ...core.errors import FileError, WeightsmithError
from ...core.files import check_name, leaves_folder, writing
from ...core.text import quoted
from ...loaders.containers.folders import INDEX, PIPELINE_INDEX, is_weights_name
from ...loaders.containers.shards import NUMBERED
from ...loaders.containers.training_folders import DCP_METADATA, MANIFEST, RANK, RELEASE, TRACKER

MATTING_KEY, SEGMENTER_KEY = "SDMatte", "segmenters"
CONFIGS = ("config.json", "adapter_config.json")
NOT_MODELS = ("custom_nodes", "configs")
OUTPUT = "output/"
DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MM": "%m", "dd": "%d", "hh": "%H", "mm": "%M", "ss": "%S"}

Roots = list[tuple[str, Path]]
"""Folders to look in, each with the prefix that its entries get in a node's list."""


def register_matting_folders() -> None:
    """Add our folders after any that extra_model_paths.yaml gave."""
    ours = {"SDMatte": MATTING_KEY, "RMBG/SDMatte": MATTING_KEY, "segmenters": SEGMENTER_KEY}
    for relative, key in ours.items():
        folder_paths.add_model_folder_path(key, str(Path(folder_paths.models_dir, relative)))


def segmenter_roots() -> Roots:
    return [("", Path(folder)) for folder in folder_paths.get_folder_paths(SEGMENTER_KEY)]


def matting_roots() -> Roots:
    """Return SDMatte's folders, under any spelling of the key, and those of ComfyUI-RMBG."""
    inside = {"sdmatte": "", "rmbg": "SDMatte"}
    return [
        ("", Path(folder, inside[key.lower()]))
        for key, (folders, _) in folder_paths.folder_names_and_paths.items()
        if key.lower() in inside
        for folder in folders
    ]


def checkpoint_roots() -> Roots:
    """Return the models folder, the model folders registered outside it, input and output.

    The first that has a name is meant by it, so that a stored workflow keeps its file.
    """
    models = Path(folder_paths.models_dir)
    registered = [
        (f"{key}/", Path(folder))
        for key, (folders, _) in folder_paths.folder_names_and_paths.items()
        for folder in folders
        if key not in NOT_MODELS and not Path(folder).is_relative_to(models)
    ]
    inputs, outputs = folder_paths.get_input_directory(), folder_paths.get_output_directory()
    return [("", models), *registered, ("input/", Path(inputs)), (OUTPUT, Path(outputs))]


def list_weights(roots: Roots) -> list[str]:
    """Name the weight files and the model folders under some roots, alike on every system."""
    names = {
        prefix + path.relative_to(root).as_posix()
        for prefix, root in roots
        for path in _weights_under(root)
    }
    return sorted(names, key=str.casefold)


def find_weights(roots: Roots, name: str) -> Path | None:
    """Return the file or folder that a name from `list_weights` means."""
    if leaves_folder(name):
        return None
    name = name.replace("\\", "/")
    for prefix, root in roots:
        rest = name.removeprefix(prefix)
        is_inside = name.startswith(prefix) and not leaves_folder(rest)  # as input//etc would
        if is_inside and (path := root / rest) != root and os.path.exists(path):  # noqa: PTH110
            return path
    return None


def find_file(name: str | None) -> Path | None:
    """Look in the model, input and output folders."""
    return find_weights(checkpoint_roots(), name or "")


def require_file(name: str) -> Path:
    if (path := find_file(name)) is None:
        problem = f"{quoted(name)} is not in ComfyUI's model or input folders, or its output."
        raise WeightsmithError(problem, "Put it there, and name it from there.")
    return path


def fingerprint(*paths: Path | None) -> str:
    """Return a text that changes when one of some files does, or a file in one of some folders."""
    files = [file for path in paths if path for file in (path, *sorted(path.glob("*")))]
    files += [file for folder in files[1:] for file in sorted(folder.glob("*"))]
    files += [file for folder in files if RANK.fullmatch(folder.name) for file in folder.glob("*")]
    files += [path.with_name(name) for path in paths if path and path.is_file() for name in CONFIGS]
    return repr([(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()])


def with_dates(prefix: str) -> str:
    """Fill in %date:yyyy-MM-dd%, which ComfyUI's page does only for its own nodes."""
    now = time.localtime()

    def field(found: re.Match[str]) -> str:
        if found[0] in DATE_FIELDS:
            return time.strftime(DATE_FIELDS[found[0]], now)
        return str(int(time.strftime(DATE_FIELDS[found[0] * 2], now)))  # one letter: no padding

    fields = re.compile("|".join([*DATE_FIELDS, "[Mdhms]"]))
    return re.sub("%date:([^%]*)%", lambda date: fields.sub(field, date[1]), prefix)


def output_name(path: Path) -> str:
    """Name an output as Open Checkpoint lists it."""
    return OUTPUT + path.relative_to(folder_paths.get_output_directory()).as_posix()


def numbered_output(prefix: str, suffix: str) -> Path:
    """Return the next free path for a prefix."""
    output = folder_paths.get_output_directory()
    if leaves_folder(prefix) or not prefix.strip("./\\ "):
        raise FileError(
            output, f"the prefix {quoted(prefix)} is not a name inside this folder.", "Change it."
        )
    check_name(Path(f"{prefix}_"))  # before ComfyUI makes its folders
    with writing(Path(output, prefix)):
        folder, stem, counter, _, _ = folder_paths.get_save_image_path(prefix.rstrip("/\\"), output)
    return Path(folder, f"{stem}_{counter:05}_{suffix}")


def view_records(path: Path) -> list[dict[str, str]]:
    """Return the records by which /view finds an output, or the files of an output folder."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    output = folder_paths.get_output_directory()
    return [
        {
            "filename": file.name,
            "subfolder": "/".join(file.parent.relative_to(output).parts),
            "type": "output",
        }
        for file in files
    ]


def _weights_under(root: Path) -> Iterator[Path]:
    visited = set()
    for parent, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(parent)
        if (real := folder.resolve()) in visited:  # a link back up
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        weights = [name for name in files if is_weights_name(name)]
        whole = [name for name in weights if not (INDEX.search(name) or NUMBERED.search(name))]
        is_model = PIPELINE_INDEX in files or whole != weights
        is_model = is_model or bool(weights and set(CONFIGS) & set(files))
        is_training = TRACKER in files or DCP_METADATA in files or any(map(RANK.match, subfolders))
        if (is_model or is_training) and folder != root:
            yield folder
            if MANIFEST in files:  # Reshard wrote it, and its parts are of no use one by one
                subfolders[:] = [name for name in subfolders if name != RELEASE]
        yield from (folder / name for name in whole)
