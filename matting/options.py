"""The choices that matting offers. The command and the nodes list them without importing torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import MattingError

VARIANTS = ("auto", "SDMatte", "SDMatte_plus")
PRECISIONS = ("auto", "float32", "float16", "bfloat16")
PROMPT_KINDS = ("mask", "box", "points")
# Each file's repository on Hugging Face. Of two with one stem, the smaller comes first.
RELEASED = {
    "SDMatte.safetensors": "1038lab/SDMatte",
    "SDMatte_plus.safetensors": "1038lab/SDMatte",
    "SDMatte.pth": "LongfeiHuang/SDMatte",
    "SDMatte_plus.pth": "LongfeiHuang/SDMatte",
    "LiteSDMatte.pth": "LongfeiHuang/LiteSDMatte",
}

DEFAULT_SIZE = 1024  # what the released models were evaluated at
SIZE_STEP = 8  # one latent pixel
MIN_SIZE, MAX_SIZE = 64, 2048  # one pixel at the lowest level; attention grows with size⁴
MAX_SEED = 2**32 - 1


def check_choice(what: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise MattingError(f"The {what} {value!r} is unknown. Choose from {', '.join(choices)}.")
    return value


@dataclass(frozen=True)
class Settings:
    """How to matte, alike for every image of a batch. `matte` says what each one means."""

    prompt: str = "mask"
    size: int = DEFAULT_SIZE
    transparent: bool = False
    caption: str = ""
    refine: bool = True
    seed: int = 0
    invert: bool = False
    decontaminate: bool = True

    def __post_init__(self) -> None:
        check_choice("prompt", self.prompt, PROMPT_KINDS)
        if self.size % SIZE_STEP or not MIN_SIZE <= self.size <= MAX_SIZE:
            raise MattingError(
                f"The size {self.size} cannot be used. Give a multiple of {SIZE_STEP} from "
                f"{MIN_SIZE} to {MAX_SIZE}; the released models work best at {DEFAULT_SIZE}."
            )
        if not 0 <= self.seed <= MAX_SEED:
            raise MattingError(
                f"The seed {self.seed} is out of range. Give one from 0 to {MAX_SEED}."
            )
