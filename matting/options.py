"""The choices that matting offers. The command and the nodes list them without importing torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import MattingError

VARIANTS = ("auto", "SDMatte", "SDMatte_plus")
PRECISIONS = ("auto", "float32", "float16", "bfloat16")
PROMPT_KINDS = ("mask", "box", "points")


@dataclass(frozen=True)
class Release:
    """A file on Hugging Face. With no size and hash of ours, the hub's own are checked."""

    repository: str
    file: str
    file_bytes: int | None = None
    sha256: str | None = None


_SAM_BYTES_AND_HASHES = {
    "tiny": (155_908_064, "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"),
    "small": (184_305_280, "0a4067b11ce1e23d5229203f11c718a823060d15a4b23fa2372a7d4b77cbbc60"),
    "base-plus": (323_476_296, "2012733a0de5d03efd1bba550a2847c4551be9ef2e0d497c83074df66189f780"),
    "large": (897_897_416, "dc407dce21301fd94abb395c5099b4f2c455fdc8a8f261ac3d0ea6d4cd197230"),
}
# What can be downloaded, by the name that it is saved under. The smaller come first.
SEGMENTERS = {
    f"sam2.1-{size}.safetensors": Release(f"facebook/sam2.1-hiera-{size}", "model.safetensors", *of)
    for size, of in _SAM_BYTES_AND_HASHES.items()
}
SDMATTES = {
    release.file: release
    for release in (
        Release("1038lab/SDMatte", "SDMatte.safetensors"),
        Release("1038lab/SDMatte", "SDMatte_plus.safetensors"),
        Release("LongfeiHuang/SDMatte", "SDMatte.pth"),
        Release("LongfeiHuang/SDMatte", "SDMatte_plus.pth"),
        Release("LongfeiHuang/LiteSDMatte", "LiteSDMatte.pth"),
    )
}
RELEASED = SEGMENTERS | SDMATTES


class _UsualFolder(str):
    """A default that can be told from the same text given on purpose."""


USUAL_FOLDER = _UsualFolder(".")
"""The current folder for SDMatte, and the user's folder of models for a segmenter."""

DEFAULT_SIZE = 1024  # what the released models were evaluated at
SIZE_STEP = 8  # one latent pixel
MIN_SIZE, MAX_SIZE = 64, 2048  # one pixel at the lowest level; attention grows with size⁴
MAX_SEED = 2**32 - 1
MAX_RADIUS = 256  # of a choke or a feather, in pixels; their time grows with it


def check_choice(what: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise MattingError(
            f"The {what} {value!r} is unknown.", f"Choose from {', '.join(choices)}."
        )
    return value


@dataclass(frozen=True, kw_only=True)
class Controls:
    """The matte controls, in the order that they apply. `clean_matte` says what each one means."""

    black_point: float = 0.0
    white_point: float = 1.0
    fill_holes_up_to: int = 0
    drop_islands_up_to: int = 0
    choke: float = 0.0
    feather: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.black_point < self.white_point <= 1:
            raise MattingError(
                f"The black point is {self.black_point} and the white point is {self.white_point}.",
                "Give both from 0 to 1, with the black point below the white point.",
            )
        for what, area in ("holes", self.fill_holes_up_to), ("islands", self.drop_islands_up_to):
            if not area >= 0:
                raise MattingError(f"The area of the {what} is {area} pixels.", "Give 0 or more.")
        for what, least in ("choke", -MAX_RADIUS), ("feather", 0):
            if not least <= (radius := getattr(self, what)) <= MAX_RADIUS:
                advice = f"Give one from {least} to {MAX_RADIUS}."
                raise MattingError(f"The {what} is {radius} pixels.", advice)


@dataclass(frozen=True, kw_only=True)
class Settings(Controls):
    """How to matte, alike for every image of a batch. `matte` says what each one means."""

    prompt: str = "mask"
    size: int = DEFAULT_SIZE
    transparent: bool = False
    caption: str = ""
    refine: bool = True
    seed: int = 0
    invert: bool = False
    decontaminate: bool = True
    keep_alpha: bool = False
    steady: bool = False
    candidate: int = 0
    fill_holes: bool = False
    key: str | tuple[int, int, int] | None = None
    keep_shadow: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("prompt", self.prompt, PROMPT_KINDS)
        if self.size % SIZE_STEP or not MIN_SIZE <= self.size <= MAX_SIZE:
            raise MattingError(
                f"The size {self.size} cannot be used.",
                f"Give a multiple of {SIZE_STEP} from {MIN_SIZE} to {MAX_SIZE}; the released "
                f"models work best at {DEFAULT_SIZE}.",
            )
        if self.keep_alpha and (self.key or self.keep_shadow):
            raise MattingError("A key or a shadow would change the kept alpha.", "Choose one.")
        if self.candidate < 0:
            raise MattingError(f"There is no candidate {self.candidate}.", "Give 0, 1 or 2.")
        if not 0 <= self.seed <= MAX_SEED:
            raise MattingError(
                f"The seed {self.seed} is out of range.", f"Give one from 0 to {MAX_SEED}."
            )
