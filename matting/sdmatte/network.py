"""SDMatte's one step: encode the image and the prompt, run the U-Net, decode the alpha.

Shapes: B shots of one size S.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count

import torch
from torch import Tensor, nn

from ...core.progress import Progress
from .config import SDMatteConfig, TinyVAEConfig
from .layers import ResnetBlock
from .tiny_vae import TinyBlock, TinyVAE
from .unet import Transformer, UNet
from .vae import VAE

LATENT_STRIDE = 8
# The most that is alive at once, in feature maps of the autoencoder's first width at full size:
# the decoder's last level takes twice that width, and normalises a copy of it.
PEAK_FEATURE_MAPS = 8
SCRATCH_FEATURE_MAPS = 10  # an allowance for a GPU's convolution library and gaps between blocks
UNFOLDED_FEATURE_MAPS = 2 * 9  # AMD's library copies that level's input once for each of 3×3 taps


class Network(nn.Module):
    """The weights that stay in memory: all but the text encoder.

    The autoencoder and the U-Net may differ in precision. Each takes inputs from anywhere.
    """

    def __init__(self, config: SDMatteConfig) -> None:
        super().__init__()
        vae = config.vae
        self.vae = TinyVAE(vae) if isinstance(vae, TinyVAEConfig) else VAE(vae)
        self.unet = UNet(config.unet, vae.latent_channels)
        self.work_on(None)

    def work_on(self, device: torch.device | None, dtype: torch.dtype | None = None) -> None:
        """Work elsewhere than the weights are. The layers must then fetch their own."""
        self._device, self._dtype = device, dtype

    def place_of(self, part: nn.Module) -> tuple[torch.device, torch.dtype]:
        """Return where a part works, and in which type."""
        weight = next(part.parameters())
        return self._device or weight.device, self._dtype or weight.dtype

    def working_bytes(self, size: int) -> int:
        """Estimate the memory that one shot needs beside the weights."""
        maps = PEAK_FEATURE_MAPS + SCRATCH_FEATURE_MAPS
        maps += UNFOLDED_FEATURE_MAPS if torch.version.hip else 0
        return maps * self.vae.width * size**2 * next(self.vae.parameters()).element_size()

    def encode(self, pictures: Tensor, progress: Progress) -> Tensor:
        """Turn images [B, S, S, 3] or prompts [B, S, S] in 0..1 into latents [B, 4, S/8, S/8]."""
        if pictures.ndim == 3:
            pictures = pictures[..., None].expand(-1, -1, -1, 3)
        device, dtype = self.place_of(self.vae)
        signed = (pictures.to(device) * 2 - 1).permute(0, 3, 1, 2)
        with _reporting(self.vae.encoder, progress):
            return self.vae.encode(signed.to(dtype))

    def predict(
        self,
        image_latents: Tensor,
        prompt_latents: Tensor,
        prompts: Tensor,
        coordinates: Sequence[Tensor],
        opacity: float,
        text: Tensor,
        progress: Progress,
    ) -> Tensor:
        """Return the alphas' latents, for prompts [B, S, S] in 0..1 and text [1, 77, C]."""
        device, dtype = self.place_of(self.unet)
        coarse = prompts[:, None, ::LATENT_STRIDE, ::LATENT_STRIDE].to(device)
        # Mapped there and back as in the official code: the mask's rounding is multiplied by 10⁴.
        prompt_masks = (coarse * 2 - 1 + 1) / 2
        with _reporting(self.unet, progress):
            return self.unet(
                image_latents.to(device, dtype),
                prompt_latents.to(device, dtype),
                prompt_masks,
                [numbers.to(device) for numbers in coordinates],
                torch.tensor([opacity], device=device),
                text.to(device, dtype),
            )

    def decode(self, latents: Tensor, progress: Progress) -> Tensor:
        """Turn latents into float32 alphas [B, S, S], not yet clipped to 0..1."""
        with _reporting(self.vae.decoder, progress):
            return (self.vae.decode(latents.to(*self.place_of(self.vae))) + 1) / 2


@contextmanager
def _reporting(part: nn.Module, progress: Progress) -> Iterator[None]:
    """Call `progress` after each block of one pass through `part`."""
    blocks = [m for m in part.modules() if isinstance(m, (ResnetBlock, Transformer, TinyBlock))]
    done = count(1)
    with ExitStack() as hooks:
        for block in blocks:
            hook = block.register_forward_hook(lambda *_: progress(next(done) / len(blocks)))
            hooks.callback(hook.remove)
        yield
