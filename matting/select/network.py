"""SAM 2.1's two steps: encode an image once, and decode any number of prompts on it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from ..hints import Hint
from .guess import SIDE, Guess

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's

Encoding = list[Tensor]


class Network(nn.Module):
    """Holds transformers' model, whose read-only `device` ComfyUI could not assign."""

    def __init__(self, sam: nn.Module) -> None:
        super().__init__()
        self.sam: Any = sam

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Encoding:
        """Turn pixels [H, W, 3] in 0..1 into feature maps, on the CPU."""
        image = pixels.cpu()[None].permute(0, 3, 1, 2)
        square = interpolate(image, (SIDE, SIDE), mode="bilinear", antialias=True)
        mean, deviation = torch.tensor([MEAN, DEVIATION])[..., None, None]
        image = ((square - mean) / deviation).to(self.sam.device, self.sam.dtype)
        return [features.cpu() for features in self.sam.get_image_embeddings(image)]

    @torch.no_grad()
    def decode(self, encoding: Encoding, hint: Hint, several: bool) -> list[Guess]:
        """Return the best guess at what a hint means, or `several`: three, the largest first."""
        device = self.sam.device
        prompt = {}
        if clicks := hint.points + hint.not_points:
            labels = [1] * len(hint.points) + [0] * len(hint.not_points)
            prompt["input_points"] = torch.tensor([[clicks]], dtype=torch.float32, device=device)
            prompt["input_labels"] = torch.tensor([[labels]], device=device)
        if hint.box:
            prompt["input_boxes"] = torch.tensor([[hint.box]], dtype=torch.float32, device=device)
        output = self.sam(
            image_embeddings=[features.to(device) for features in encoding],
            multimask_output=several,
            **prompt,
        )
        # The outermost logits are low even where the subject leaves the frame.
        logits = pad(output.pred_masks[0, 0, :, 1:-1, 1:-1].float(), (1, 1, 1, 1), "replicate")
        return sorted(map(Guess, logits.cpu().numpy()), key=lambda guess: -guess.area)
