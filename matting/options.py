"""The choices that matting offers. The command and the nodes list them without importing torch."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.errors import MattingError

VARIANTS = ("auto", "SDMatte", "SDMatte_plus")
PRECISIONS = ("auto", "float32", "float16", "bfloat16")
PROMPT_KINDS = ("mask", "box", "points")

DEFAULT_SIZE = 1024  # what the released models were evaluated at
SIZE_STEP = 8  # one latent pixel
MIN_SIZE, MAX_SIZE = 64, 2048  # one pixel at the lowest level; attention grows with size⁴
MAX_SEED = 2**32 - 1


def check_choice(what: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise MattingError(f"The {what} {value!r} is unknown. Choose from {', '.join(choices)}.")
    return value


def check_size(size: int) -> None:
    if size % SIZE_STEP or not MIN_SIZE <= size <= MAX_SIZE:
        raise MattingError(
            f"The size {size} cannot be used. Give a multiple of {SIZE_STEP} from {MIN_SIZE} to "
            f"{MAX_SIZE}; the released models work best at {DEFAULT_SIZE}."
        )


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise MattingError(f"The seed {seed} is out of range. Give one from 0 to {MAX_SEED}.")
