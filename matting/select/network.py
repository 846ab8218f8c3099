"""SAM 2.1's two steps: encode an image once, and decode any number of prompts on it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ..hints import Hint

SIDE = 1024  # every image is squashed to this square, and prompts are in its pixels
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's

Encoding = list[Tensor]


class Guess(NamedTuple):
    logits: Tensor  # float32 [256, 256] on the CPU, above 0 in the subject
    score: float  # the overlap with the true mask that the network expects


def squash(pixels: Tensor) -> Tensor:
    """Resize pixels [H, W, 3] to [1, 3, SIDE, SIDE]."""
    image = pixels.detach().float()[None].permute(0, 3, 1, 2)
    return interpolate(image, (SIDE, SIDE), mode="bilinear", antialias=True).cpu()


class Network(nn.Module):
    """Holds transformers' model, whose read-only `device` ComfyUI could not assign."""

    def __init__(self, sam: nn.Module) -> None:
        super().__init__()
        self.sam: Any = sam

    @torch.no_grad()
    def encode(self, square: Tensor) -> Encoding:
        """Turn what `squash` returns into feature maps."""
        mean, deviation = torch.tensor([MEAN, DEVIATION])[..., None, None]
        image = ((square - mean) / deviation).to(self.sam.device, self.sam.dtype)
        return list(self.sam.get_image_embeddings(image))

    @torch.no_grad()
    def decode(
        self, encoding: Encoding, hint: Hint, *, several: bool, previous: Tensor | None = None
    ) -> list[Guess]:
        """Return one guess at what a hint means, or `several`: three, of a part up to the whole."""
        device = self.sam.device
        prompt = {}
        if clicks := hint.points + hint.not_points:
            labels = [1] * len(hint.points) + [0] * len(hint.not_points)
            prompt["input_points"] = torch.tensor([[clicks]], dtype=torch.float32, device=device)
            prompt["input_labels"] = torch.tensor([[labels]], device=device)
        if hint.box:
            prompt["input_boxes"] = torch.tensor([[hint.box]], dtype=torch.float32, device=device)
        if previous is not None:
            prompt["input_masks"] = previous[None, None].to(device)
        output = self.sam(
            image_embeddings=[features.to(device) for features in encoding],
            multimask_output=several,
            **prompt,
        )
        logits, scores = output.pred_masks[0, 0].float().cpu(), output.iou_scores[0, 0].tolist()
        return list(map(Guess, logits, scores))
