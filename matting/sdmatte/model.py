"""A loaded SDMatte."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.errors import MattingError
from ...core.progress import Progress, no_progress
from ...loaders.adapt import AdaptReport
from ..hints import Hint
from ..resize import resize_bilinear
from .network import Network
from .prompts import Prompt, draw_as_box, draw_prompt
from .text import CaptionEncoder

# The most that is alive at once, in feature maps of the autoencoder's first width at full size:
# the decoder's last level takes twice that width, and normalises a copy of it.
PEAK_FEATURE_MAPS = 8


@dataclass(frozen=True, eq=False, repr=False)
class SDMatte:
    """The network, its text encoder, and how the checkpoint's tensors were accounted for."""

    network: Network
    captions: CaptionEncoder
    variant: str
    report: AdaptReport
    notes: tuple[str, ...]

    @property
    def summary(self) -> str:
        return "\n".join((f"Loaded {self.variant}: {self.report}", *self.notes))

    def to_json(self) -> dict[str, object]:
        return {"variant": self.variant, **self.report.to_json(), "notes": list(self.notes)}

    def draw_prompt(
        self, hint: Hint, kind: str, width: int, height: int, size: int, seed: int
    ) -> Prompt:
        """Turn a hint into a prompt that this variant was trained on."""
        draw = draw_as_box if self.variant == "SDMatte_plus" else draw_prompt
        return draw(hint, kind, width, height, size, seed)

    def working_bytes(self, size: int) -> int:
        """Estimate the memory that one prediction needs beside the weights."""
        first = self.network.vae.encoder.conv_in
        return PEAK_FEATURE_MAPS * first.out_channels * size**2 * first.weight.element_size()

    @torch.no_grad()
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
        size, weight = len(prompt.image), next(self.network.parameters())
        inputs = (
            resize_bilinear(image, size, size),
            prompt.image,
            prompt.coordinates,
            torch.tensor([0.0 if transparent else 1.0]),
            self.captions.encode(caption),
        )
        with self.network.reporting(progress):
            alpha: Tensor = self.network(*(tensor.to(weight.device) for tensor in inputs))
        if alpha.isnan().any():
            raise MattingError(
                f"SDMatte gave values that are not numbers, in {weight.dtype}. "
                "Use float32; if this was float32, the weights are damaged."
            )
        return alpha.to(image.device)
