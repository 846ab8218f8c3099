"""The mask that Prompt Editor shows after each click, made as Matte makes it, with no run.

It is made on the CPU: only the thread that runs workflows may move models on and off the GPU.
"""

from __future__ import annotations

import asyncio
import base64
import io
import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import folder_paths
import numpy as np
import torch
from aiohttp import web
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

import nodes as comfy_nodes

from ...core.errors import MattingError
from ...core.files import leaves_folder
from ...core.text import quoted
from ...matting.hints import Hint, check_hint
from ...matting.pictures.images import Photo, load_photo
from ...matting.select.own_alpha import own_mask
from ...matting.select.regions import holes_in
from ...matting.select.selection import Selection
from ..host.folders import fingerprint
from ..host.preview import SUBFOLDER, previewed_images
from ..host.segmenter import cpu_segmenter
from .model_kinds import SEGMENTER_MODELS
from .prompt_editor import drawn_outputs
from .prompt_inputs import frames

MASK_SIDE = 1024  # the segmenter sees no more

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
    fill_holes: bool = False

    def __post_init__(self) -> None:
        *texts, candidate, _ = vars(self).values()
        if {*map(type, texts)} != {str} or not isinstance(candidate, int) or candidate < 0:
            raise TypeError("the candidate must be 0 or more, and the drawing text")


async def live_mask(request: web.Request) -> web.Response:
    try:
        question = Question(**json.loads(await request.text()))
    except (TypeError, ValueError) as error:
        raise MattingError(f"This is not what Prompt Editor asks: {error}.") from error
    return web.json_response(await asyncio.wrap_future(_worker.submit(_answer, question)))


def _answer(question: Question) -> dict[str, object]:
    weights = SEGMENTER_MODELS.path_of(question.segmenter)
    with torch.inference_mode():
        photo = _find_photo(question)
        hint = _hint(question, photo.pixels)
        if not hint.is_given and (alpha := own_mask(photo)) is not None:
            selection = Selection(alpha)
        else:
            selection = cpu_segmenter(weights).select(photo.pixels, hint, question.candidate)
        step = math.ceil(max(selection.mask.shape) / MASK_SIDE)
        subject = (selection.mask[::step, ::step] >= 0.5).cpu().numpy()
    if question.fill_holes:
        subject |= holes_in(subject)
    return {"mask": _url(subject), "notes": selection.notes, "candidates": selection.candidates}


def _hint(question: Question, pixels: Tensor) -> Hint:
    """Read the drawing as a run does."""
    drawn = drawn_outputs(question.box, question.points, question.not_points)
    _, (frame,) = frames(pixels[None], None, None, *drawn)
    height, width, _ = pixels.shape
    return check_hint(height, width, None, None, frame.box, frame.points, frame.not_points)


def _url(subject: NDArray[np.bool_]) -> str:
    """Return a data URL of a picture that is opaque only in the subject."""
    content = io.BytesIO()
    Image.fromarray(subject).save(content, "PNG", transparency=0)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def _find_photo(question: Question) -> Photo:
    folder = folder_paths.get_directory_by_type(question.type)
    name = Path(question.subfolder, question.filename).as_posix()
    if folder is None or leaves_folder(name) or not os.path.isfile(path := Path(folder, name)):  # noqa: PTH113
        raise MattingError(
            f"The image {quoted(name)} is not in ComfyUI's folders.", "Load it again."
        )
    return kept_photo(name, question.type, fingerprint(path))


@lru_cache(maxsize=1)
def kept_photo(name: str, folder_type: str, _fingerprint: str) -> Photo:
    """Return what an editor was last run on, or else what Load Image makes of a file."""
    if folder_type == "temp" and name.startswith(f"{SUBFOLDER}/"):
        if (images := previewed_images.get(Path(name).name)) is None:
            raise MattingError("Run once to see the mask here.")
    else:
        try:
            images = comfy_nodes.LoadImage().load_image(f"{name} [{folder_type}]")[0]
        except Exception as error:  # each of its decoders has errors of its own
            raise MattingError(
                f"Load Image cannot read {quoted(name)}.", "Choose another."
            ) from error
    return load_photo(images[0])
