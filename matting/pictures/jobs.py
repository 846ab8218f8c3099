"""Matting from files to files: which photos, with which masks, go where."""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import FileError, ImageError, Option, OutputError, WeightsmithError
from ..cutout import OPAQUE_FORMATS, check_cutout_paths

USUAL_SUFFIXES = frozenset(
    ".apng .avif .bmp .gif .j2k .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .qoi .tga "  # noqa: SIM905
    ".tif .tiff .webp".split()
)
# Originals, which give way to a copy beside them. Those that cannot be read are listed as failed.
ORIGINAL_SUFFIXES = frozenset(
    ".arw .cr2 .cr3 .dng .exr .heic .heif .hif .jxl .nef .orf .psd .raf .rw2".split()  # noqa: SIM905
)
WRITE_BOTH = Option("overwrite", "Write both with {}.")


@dataclass(frozen=True)
class Job:
    """One photo, its outputs, and the file that is its mask or trimap."""

    image: Path
    output: Path
    alpha: Path | None
    prompt: Path | None = None
    is_done: bool = False
    """Whether its outputs exist, and are to be kept."""
    problem: WeightsmithError | None = None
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
    format: str | None = None,
) -> list[Job]:
    """Name every output and check the names, before a model is loaded or anything is written.

    `sources` are photos or folders of them. `prompts` is one mask or trimap for all, or a folder
    with one for each photo, under the same stem. `opaque` allows formats with no transparency.
    `format` is the suffix, with no dot, of cut-outs that go into a folder; by default png.
    """
    images = [image for source in sources for image in _images_at(source)]
    masks = [] if prompts is None else _images_at(prompts)
    several = len(images) > 1 or any(source.is_dir() for source in sources)
    if skip_done:
        images = _without_results(images, output, several, format)
    inputs = {_identity(path): path for path in (*images, *masks, background) if path}
    masks_by_stem = defaultdict(list)
    for mask in masks:
        masks_by_stem[_key(mask)].append(mask)

    jobs: dict[str, Job] = {}
    for image in images:
        cutout = _place(output, image, several, format)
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
            prompt, problem = _only(masks_by_stem[_key(image)], image, prompts)
        is_done = skip_done and len(existing) == 1 + bool(alpha_file)
        if cutout in existing and not (is_done or overwrite):
            problem = OutputError(cutout, "this exists, but its alpha does not.", option=WRITE_BOTH)
        job = Job(image, cutout, alpha_file, prompt, is_done, problem)
        other = jobs.setdefault(_key(cutout), job)
        if other is not job:
            raise OutputError(cutout, f"{other.image} and {image} both go here.", "Rename one.")
    return list(jobs.values())


def _images_at(path: Path) -> list[Path]:
    if os.path.isfile(path):  # noqa: PTH113
        return [path]
    if not os.path.isdir(path):  # noqa: PTH112
        raise ImageError(path, "there is no such file.", "Check the path.")
    try:
        images = _images_in(path)
    except OSError as error:
        raise ImageError(path, f"cannot list this ({error.strerror}).", "Check access.") from error
    if not images:
        raise ImageError(
            path, "this folder holds no images.", "Name the folders inside it instead."
        )
    return images


def _images_in(folder: Path) -> list[Path]:
    # macOS leaves a ._photo.jpg beside each photo.
    files = [path for path in folder.iterdir() if path.name[0] != "." and not path.is_dir()]
    usual = [path for path in files if path.suffix.lower() in USUAL_SUFFIXES]
    others = [path for path in files if path.suffix.lower() in ORIGINAL_SUFFIXES]
    names = set(map(_key, usual))
    return sorted(usual + [path for path in others if _key(path) not in names])


def _without_results(
    images: list[Path], output: str, several: bool, format: str | None
) -> list[Path]:
    """Leave out the cut-outs that an earlier run wrote beside their photos."""
    pairs = (
        (_identity(image), _identity(_place(output, image, several, format))) for image in images
    )
    results = {result for image, result in pairs if result != image}
    return [image for image in images if _identity(image) not in results]


def _key(path: Path) -> str:
    """Return a file's stem, alike in any case and however a system stores its accents."""
    return unicodedata.normalize("NFC", path.stem).casefold()


def _identity(path: Path) -> object:
    """Return what is equal for all names of one file."""
    try:
        status = path.stat()
    except OSError:  # a link to nowhere, which fails in its turn
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _place(destination: str, image: Path, several: bool, format: str | None = None) -> Path:
    is_folder = destination.endswith(("/", os.sep)) or os.path.isdir(destination)  # noqa: PTH112
    if several and not is_folder and Path(destination).suffix:
        raise OutputError(destination, "several photos need a folder.", "End its name with '/'.")
    if several or is_folder:
        return Path(destination, f"{image.stem}.{format or 'png'}")
    path = Path(destination)
    if format and OPAQUE_FORMATS.get(path.suffix.lower()) != OPAQUE_FORMATS[f".{format}"]:
        raise OutputError(path, f"this is not a {format} file.", "Name a folder, ending in '/'.")
    return path


def _only(found: list[Path], image: Path, folder: Path) -> tuple[Path | None, FileError | None]:
    """Return a photo's one mask, or else the problem."""
    found = [mask for mask in found if mask.stem == image.stem] or found
    if len(found) == 1:
        return found[0], None
    if found:
        problem, advice = f"both {found[0]} and {found[1]} have its name.", "Remove one."
    else:
        problem, advice = f"{folder} has no image with its name.", f"Add {image.stem}.png there."
    return None, FileError(image, problem, advice)
