"""Expected failures. Each message names what was found and what to do about it."""

from __future__ import annotations

from pathlib import Path


class WeightsmithError(Exception):
    """A failure that the user can act on, as opposed to a bug."""


class FileError(WeightsmithError):
    """Something is wrong with one file or folder."""

    def __init__(self, path: Path | str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = Path(path)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class CheckpointError(FileError):
    """A checkpoint cannot be opened or read."""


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


class SchemeError(CheckpointError):
    """A checkpoint's quantization is not served, or its parts do not add up."""


class PartlyDoneError(WeightsmithError):
    """Some of several inputs failed. `report` tells what became of the others."""

    def __init__(self, message: str, report: object) -> None:
        super().__init__(message)
        self.report = report
