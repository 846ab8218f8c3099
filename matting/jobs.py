"""Matting from files to files: which photos, with which masks, go where."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import ImageError, OutputError
from .cutout import check_cutout_paths

# What Pillow cannot read (HEIC, camera raw) is taken too, to be listed as failed and not missed.
IMAGE_SUFFIXES = frozenset(
    ".apng .arw .avif .bmp .cr2 .cr3 .dng .exr .gif .heic .heif .j2k .jfif .jp2 .jpe .jpeg .jpg "  # noqa: SIM905
    ".jxl .nef .pbm .pgm .png .pnm .ppm .psd .qoi .raf .tga .tif .tiff .webp".split()
)


@dataclass(frozen=True)
class Job:
    """One photo, its outputs, and the file that is its mask or trimap."""

    image: Path
    output: Path
    alpha: Path | None
    prompt: Path | None = None
    is_done: bool = False
    """Whether its outputs exist, and are to be kept."""
    problem: str | None = None
    """Why it cannot be done."""


def plan_jobs(
    sources: Sequence[Path],
    output: str,
    alpha: str | None,
    *,
    prompts: Path | None = None,
    background: Path | None = None,
    opaque: bool = False,
    overwrite: bool = False,
    skip_done: bool = False,
) -> list[Job]:
    """Name every output and check the names, before a model is loaded or anything is written.

    `sources` are photos or folders of them. `prompts` is one mask or trimap for all, or a folder
    with one for each photo, under the same stem. `opaque` allows formats with no transparency.
    """
    images = [image for source in sources for image in _images_at(source)]
    masks = [] if prompts is None else _images_at(prompts)
    several = len(images) > 1 or any(source.is_dir() for source in sources)
    inputs = {_identity(path): path for path in (*images, *masks, background) if path}
    masks_by_stem = defaultdict(list)
    for mask in masks:
        masks_by_stem[mask.stem.casefold()].append(mask)

    jobs: dict[str, Job] = {}
    for image in images:
        cutout = _place(output, image, several)
        alpha_file = None if alpha is None else _place(alpha, image, several)
        existing = [path for path in (cutout, alpha_file) if path and os.path.exists(path)]  # noqa: PTH110
        check_cutout_paths(
            cutout,
            alpha_file,
            overwrite=overwrite or skip_done,
            inputs=tuple(filter(None, (inputs.get(_identity(path)) for path in existing))),
            opaque=opaque,
        )
        prompt, problem = prompts, None
        if prompts is not None and prompts.is_dir():
            prompt, problem = _only(masks_by_stem[image.stem.casefold()], image, prompts)
        is_done = skip_done and len(existing) == 1 + bool(alpha_file)
        job = Job(image, cutout, alpha_file, prompt, is_done, problem)
        other = jobs.setdefault(cutout.name.casefold(), job)
        if other is not job:
            raise OutputError(cutout, f"{other.image} and {image} both go here. Rename one.")
    return list(jobs.values())


def _images_at(path: Path) -> list[Path]:
    if os.path.isfile(path):  # noqa: PTH113
        return [path]
    if not os.path.isdir(path):  # noqa: PTH112
        raise ImageError(path, "there is no such file. Check the path.")
    try:
        images = sorted(_images_in(path))
    except OSError as error:
        raise ImageError(path, f"cannot list this ({error.strerror}). Check access.") from error
    if not images:
        raise ImageError(path, "this folder holds no images. Name the folders inside it instead.")
    return images


def _images_in(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        is_hidden = path.name.startswith(".")  # macOS leaves a ._photo.jpg beside each photo
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden and not path.is_dir():
            yield path


def _identity(path: Path) -> object:
    """Return what is equal for all names of one file."""
    try:
        status = path.stat()
    except OSError:  # a link to nowhere, which fails in its turn
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _place(destination: str, image: Path, several: bool) -> Path:
    is_folder = destination.endswith(("/", os.sep)) or os.path.isdir(destination)  # noqa: PTH112
    if several and not is_folder and Path(destination).suffix:
        raise OutputError(destination, "several photos need a folder. End its name with '/'.")
    return Path(destination, f"{image.stem}.png") if several or is_folder else Path(destination)


def _only(found: list[Path], image: Path, folder: Path) -> tuple[Path | None, str | None]:
    """Return a photo's one mask, or else the problem."""
    found = [mask for mask in found if mask.stem == image.stem] or found
    if len(found) == 1:
        return found[0], None
    if found:
        return None, f"{image}: both {found[0]} and {found[1]} have its name. Remove one."
    return None, f"{image}: {folder} has no image with its name. Add {image.stem}.png there."
