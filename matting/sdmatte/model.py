"""A loaded SDMatte."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise, starmap
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.errors import MattingError
from ...core.progress import Progress, no_progress, portion
from ...formats.names.adapt import AdaptReport
from ...kernels.workspace import in_chunks
from ..hints import Hint
from ..pictures.resize import resize_bilinear
from .host import Host
from .latents import LatentCache
from .network import Network
from .precision import OverflowGuard, dtype_name
from .prompts import Prompt, check_drawable, draw_as_box, draw_prompt
from .text import CaptionEncoder

MAX_CHUNK = 8  # so that a long batch needs no more memory than a short one
MAX_VALUES = 2**31 - 1  # in one feature map: several CUDA kernels index with 32 bits
STAGES = (0.0, 0.2, 0.4, 0.65, 1.0)  # shares of the time: image, prompt, U-Net, decoder


class PromptedImage(NamedTuple):
    image: Tensor  # float32 [S, S, 3] in 0..1
    prompt: Prompt


@dataclass(frozen=True, eq=False, repr=False)
class SDMatte:
    """The network, its text encoder, and how the checkpoint's tensors were accounted for."""

    network: Network
    captions: CaptionEncoder
    variant: str
    report: AdaptReport
    notes: tuple[str, ...]
    guard: OverflowGuard
    _images: LatentCache = field(default_factory=LatentCache, init=False)
    _prompts: LatentCache = field(default_factory=LatentCache, init=False)

    @property
    def summary(self) -> str:
        return "\n".join((f"Loaded {self.variant}: {self.report}", *self.notes, *self.guard.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "variant": self.variant,
            **self.report.to_json(),
            "precision": {name: dtype_name(part) for name, part in self.network.named_children()},
            "notes": [*self.notes, *self.guard.notes],
        }

    def hosted_by(self, host: Host) -> SDMatte:
        """Return this model, with `host` deciding about its memory."""
        return replace(self, guard=OverflowGuard(self.network, self.guard.weights, host))

    def draw_prompt(
        self, hint: Hint, kind: str, width: int, height: int, size: int, seed: int
    ) -> Prompt:
        """Turn a hint into a prompt that this variant was trained on."""
        check_drawable(hint)
        draw = draw_as_box if self.variant == "SDMatte_plus" else draw_prompt
        return draw(hint, kind, width, height, size, seed)

    def working_bytes(self, size: int) -> int:
        """Estimate the memory that one prediction needs beside the weights."""
        return self.network.working_bytes(size)

    def predict(
        self,
        image: Tensor,
        prompt: Prompt,
        *,
        transparent: bool = False,
        caption: str = "",
        progress: Progress = no_progress,
    ) -> Tensor:
        """Turn image [H, W, 3] in 0..1 into an alpha of the prompt's size, on its device."""
        (alpha,) = self.predict_each(
            [(image, prompt)], transparent=transparent, caption=caption, progress=progress
        )
        return alpha

    def predict_each(
        self,
        shots: Iterable[tuple[Tensor, Prompt]],
        *,
        transparent: bool = False,
        caption: str = "",
        chunk: int | None = None,
        progress: Progress = no_progress,
    ) -> Iterator[Tensor]:
        """Yield what `predict` gives for each image and prompt, in order.

        `shots` is read `chunk` at a time: by default as many as fit a GPU's free memory, and one
        elsewhere. Running out of memory halves that. `progress` gets the share of the current
        chunk. An image or a prompt that repeats the one before is not encoded again, even in a
        later call.
        """
        if chunk is not None and chunk < 1:
            raise MattingError(f"The chunk size {chunk} cannot be used.", "Give 1 or more.")

        def work(some: Sequence[PromptedImage]) -> list[Tensor]:
            return self._predict(some, transparent, caption, progress)

        runs = groupby(starmap(_at_prompt_size, shots), key=lambda shot: len(shot.image))
        return chain.from_iterable(
            in_chunks(work, run, self._chunk_size(size, chunk), self.guard.host.make_room)
            for size, run in runs
        )

    def _chunk_size(self, size: int, wanted: int | None) -> int:
        if wanted is None:  # comes to 1 on a CPU, which one shot keeps as busy as several do
            device, _ = self.network.place_of(self.network.vae)
            wanted = min(self.guard.host.spare_bytes(device) // self.working_bytes(size), MAX_CHUNK)
        largest_map = 2 * self.network.vae.width * size**2
        return max(1, min(wanted, MAX_VALUES // largest_map))

    @torch.no_grad()
    def _predict(
        self, shots: Sequence[PromptedImage], transparent: bool, caption: str, progress: Progress
    ) -> list[Tensor]:
        network, text = self.network, self.captions.encode(caption)
        on_images, on_prompts, on_unet, on_decoder = (
            portion(progress, start, end) for start, end in pairwise(STAGES)
        )
        images, prompts = [shot.image for shot in shots], [shot.prompt.image for shot in shots]
        inputs = (
            self._encode(self._images, images, on_images),
            self._encode(self._prompts, prompts, on_prompts),
            torch.stack(prompts),
            [shot.prompt.coordinates for shot in shots],
            0.0 if transparent else 1.0,
            text,
        )
        latents = self.guard.run("unet", network.predict, *inputs, on_unet)
        alphas = self.guard.run("vae", network.decode, latents, on_decoder).clamp(0, 1)
        return [alpha.to(image.device) for alpha, image in zip(alphas, images, strict=True)]

    def _encode(self, cache: LatentCache, pictures: list[Tensor], progress: Progress) -> Tensor:
        def encode(batch: Tensor) -> Tensor:
            return self.guard.run("vae", self.network.encode, batch, progress).float()

        return cache.latents(pictures, encode, self.network.place_of(self.network.vae))


def _at_prompt_size(image: Tensor, prompt: Prompt) -> PromptedImage:
    size = len(prompt.image)
    return PromptedImage(resize_bilinear(image.detach(), size, size).float(), prompt)
