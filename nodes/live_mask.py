"""The mask that Prompt Editor shows after each click, made as Matte makes it, with no run.

It is made on the CPU: only the thread that runs workflows may move models on and off the GPU.
"""

from __future__ import annotations

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import folder_paths
import torch
from aiohttp import web
from torch import Tensor

import nodes as comfy_nodes

from ..core.errors import MattingError
from ..core.files import leaves_folder
from ..core.text import quoted
from ..matting.hints import Hint, check_hint
from ..matting.pictures.images import load_photo
from ..matting.select.guess import SIDE
from ..matting.select.network import squash
from .folders import fingerprint
from .model_kinds import SEGMENTER_MODELS
from .preview import SUBFOLDER, mask_url, previewed_images
from .prompt_editor import drawn_outputs
from .prompt_inputs import frames
from .segmenter import cpu_segmenter

_worker = ThreadPoolExecutor(1, "weightsmith-live-mask")


@dataclass(frozen=True)
class Question:
    """The values of the widgets concerned, and the image as /view names it."""

    segmenter: str
    filename: str
    subfolder: str = ""
    type: str = "input"
    box: str = ""
    points: str = ""
    not_points: str = ""
    candidate: int = 0

    def __post_init__(self) -> None:
        *texts, candidate = vars(self).values()
        if {*map(type, texts)} != {str} or not isinstance(candidate, int) or candidate < 0:
            raise TypeError("the candidate must be 0 or more, and all else text")


async def live_mask(request: web.Request) -> web.Response:
    try:
        question = Question(**json.loads(await request.text()))
    except (TypeError, ValueError) as error:
        raise MattingError(f"This is not what Prompt Editor asks: {error}.") from error
    return web.json_response(await asyncio.wrap_future(_worker.submit(_answer, question)))


@dataclass(frozen=True, eq=False)
class _Image:
    """An image as the segmenter sees it, so that a click on a large one is no slower."""

    square: Tensor  # [SIDE, SIDE, 3]
    width: int
    height: int


def _answer(question: Question) -> dict[str, object]:
    weights = SEGMENTER_MODELS.path_of(question.segmenter)
    with torch.inference_mode():
        image = _find_image(question)
        hint = _hint(question, image).scaled(SIDE / image.width, SIDE / image.height)
        selection = cpu_segmenter(weights).select(image.square, hint, question.candidate)
        mask = mask_url(selection.mask)
    return {"mask": mask, "notes": selection.notes, "candidates": selection.candidates}


def _hint(question: Question, image: _Image) -> Hint:
    """Read the drawing as a run does, which needs only the image's size."""
    drawn = drawn_outputs(question.box, question.points, question.not_points)
    _, (frame,) = frames(torch.empty(1, image.height, image.width, 0), None, None, *drawn)
    prompts = frame.box, frame.points, frame.not_points
    return check_hint(image.height, image.width, None, None, *prompts)


def _find_image(question: Question) -> _Image:
    folder = folder_paths.get_directory_by_type(question.type)
    name = Path(question.subfolder, question.filename).as_posix()
    if folder is None or leaves_folder(name) or not os.path.isfile(path := Path(folder, name)):  # noqa: PTH113
        raise MattingError(f"The image {quoted(name)} is not in ComfyUI's folders. Load it again.")
    return kept_image(name, question.type, fingerprint(path))


@lru_cache(maxsize=1)
def kept_image(name: str, folder_type: str, _fingerprint: str) -> _Image:
    """Return what an editor was last run on, or else what Load Image makes of a file."""
    if folder_type == "temp" and name.startswith(f"{SUBFOLDER}/"):
        if (images := previewed_images.get(Path(name).name)) is None:
            raise MattingError("Run once to see the mask here.")
    else:
        try:
            images = comfy_nodes.LoadImage().load_image(f"{name} [{folder_type}]")[0]
        except Exception as error:  # each of its decoders has errors of its own
            raise MattingError(f"Load Image cannot read {quoted(name)}. Choose another.") from error
    pixels = load_photo(images[0]).pixels
    return _Image(squash(pixels)[0].permute(1, 2, 0), pixels.shape[1], pixels.shape[0])
