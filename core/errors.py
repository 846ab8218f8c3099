"""Expected failures. Each carries what was found, what to do, and any option that would help."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .report import Report
from .text import escaped


class Option(NamedTuple):
    """A way out that only some commands and nodes offer, each under a name of its own."""

    name: str
    """The Python argument."""
    sentence: str
    """Has {} in place of the name: "Or replace it with {}."."""


Spelling = Callable[[str], str | None]
"""Gives an option's name as the user would write it, or None if they cannot."""


def in_python(option: str) -> str:
    return f"{option}=True" if option in ("overwrite", "first_copy") else f"the {option} argument"


def as_flag(option: str) -> str:
    return "--force" if option == "overwrite" else f"--{option.replace('_', '-')}"


class WeightsmithError(Exception):
    """A failure that the user can act on, as opposed to a bug.

    `advice` must hold for the command, the nodes and Python alike, so it names no option. Control
    characters in it and in `problem` are escaped, so either may hold a file's name.
    """

    def __init__(
        self,
        problem: str,
        advice: str = "",
        option: Option | None = None,
        path: Path | str | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem, self.advice, self.option = escaped(problem), escaped(advice), option
        self.path = None if path is None else Path(path)

    def explanation(self, spelling: Spelling = in_python) -> str:
        """Return the problem and every way out of it, without the path."""
        name = self.option and spelling(self.option.name)
        offer = self.option.sentence.format(name) if self.option and name else ""
        return " ".join(filter(None, (self.problem, self.advice, offer)))

    def message(self, spelling: Spelling = in_python) -> str:
        return f"{escaped(self.path)}: " * (self.path is not None) + self.explanation(spelling)

    def __str__(self) -> str:
        return self.message()


class FileError(WeightsmithError):
    """Something is wrong with one file or folder."""

    path: Path

    def __init__(
        self, path: Path | str, problem: str, advice: str = "", option: Option | None = None
    ) -> None:
        super().__init__(problem, advice, option, path)
        self.args = path, problem  # what unpickling calls the class with


class CheckpointError(FileError):
    """A checkpoint cannot be opened or read."""


class ConfigError(CheckpointError):
    """A setting is misspelt, repeated, or of the wrong type."""


class SchemeError(CheckpointError):
    """A checkpoint's quantization is not supported, or its parts do not add up."""


class ImageError(FileError):
    """An image file cannot be read."""


class ProfileError(FileError):
    """A file of a profile is missing, or lacks something."""


class OutputError(FileError):
    """An output cannot be written."""


class WeightsMismatchError(WeightsmithError):
    """A checkpoint's tensors do not fit the model that they were meant for."""


class MattingError(WeightsmithError):
    """An image, prompt or setting cannot be used for matting."""


class LayoutError(WeightsmithError):
    """A layout makes no sense, or does not fit the model that it was meant for."""


class PlanError(WeightsmithError):
    """A training job cannot be planned as it is described."""


class DeviceError(WeightsmithError):
    """A device that was asked for is not there, or has too little memory."""


class PartlyDoneError(WeightsmithError):
    """Some of several inputs failed. `report` tells what became of the others."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.problem = "\n".join(map(escaped, message.split("\n")))  # a line for each input
        self.report = report
