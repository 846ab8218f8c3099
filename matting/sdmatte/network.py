"""SDMatte's one step: encode the image and the prompt, run the U-Net, decode the alpha."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

import torch
from torch import Tensor, nn

from ...core.progress import Progress
from .config import SDMatteConfig
from .layers import ResnetBlock
from .unet import Transformer, UNet
from .vae import VAE

LATENT_STRIDE = 8


class Network(nn.Module):
    """The weights that stay in memory: all but the text encoder."""

    def __init__(self, config: SDMatteConfig) -> None:
        super().__init__()
        self.vae = VAE(config.vae)
        self.unet = UNet(config.unet, config.vae.latent_channels)

    def forward(
        self, image: Tensor, prompt: Tensor, coordinates: Tensor, opacity: Tensor, text: Tensor
    ) -> Tensor:
        """Turn image [S, S, 3] and prompt [S, S], float32 in 0..1, into such an alpha [S, S]."""
        dtype = self.unet.conv_in.weight.dtype
        image = (image * 2 - 1)[None].permute(0, 3, 1, 2)  # [1, 3, S, S]
        prompt = (prompt * 2 - 1)[None, None]
        # Mapped there and back as in the official code: the mask's rounding is multiplied by 10⁴.
        prompt_mask = (prompt[..., ::LATENT_STRIDE, ::LATENT_STRIDE] + 1) / 2

        image_latent = self.vae.encode(image.to(dtype))
        prompt_latent = self.vae.encode(torch.empty_like(image, dtype=dtype).copy_(prompt))
        latent = self.unet(
            image_latent, prompt_latent, prompt_mask, coordinates, opacity, text.to(dtype)
        )
        grey = self.vae.decode(latent)[0].float().mean(dim=0)
        return (grey.clamp(-1, 1) + 1) / 2

    @contextmanager
    def reporting(self, progress: Progress) -> Iterator[None]:
        """Call `progress` after each block of one forward pass."""

        def blocks(part: nn.Module) -> list[nn.Module]:
            return [m for m in part.modules() if isinstance(m, (ResnetBlock, Transformer))]

        total = len(blocks(self)) + len(blocks(self.vae.encoder))  # the encoder runs twice
        done = count(1)
        with ExitStack() as hooks:
            for block in blocks(self):
                hook = block.register_forward_hook(lambda *_: progress(next(done) / total))
                hooks.callback(hook.remove)
            yield
