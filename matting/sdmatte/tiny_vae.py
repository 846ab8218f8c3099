"""LiteSDMatte's autoencoder (TAESD): convolutions and ReLUs of one width, with no norms."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ...kernels.nn.convolution import Conv
from .config import TinyVAEConfig
from .layers import same_size_conv

LATENT_LIMIT = 3.0  # the decoder squashes latents softly into ± this


class TinyVAE(nn.Module):
    def __init__(self, config: TinyVAEConfig) -> None:
        super().__init__()
        self.width = config.encoder_block_out_channels[0]
        self.encoder = _encoder(self.width, config.num_encoder_blocks, config.latent_channels)
        self.decoder = _decoder(self.width, config.num_decoder_blocks, config.latent_channels)

    def encode(self, image: Tensor) -> Tensor:
        """Turn image [B, 3, S, S] in −1..1 into its latent, [B, 4, S/8, S/8]."""
        # The official code maps to 0..1, and diffusers then does so again. It was trained that way.
        return self.encoder(((image + 1) / 2 + 1) / 2)

    def decode(self, latent: Tensor) -> Tensor:
        """Return the mean of the picture's colours, float32 [B, S, S] around −1..1."""
        picture = self.decoder(torch.tanh(latent / LATENT_LIMIT) * LATENT_LIMIT)
        return picture.float().mean(dim=1) * 2 - 1


class TinyBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second, third = (same_size_conv(width, width) for _ in range(3))
        self.conv = nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), third)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x).add_(x).relu_()


class Stack(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.contiguous(memory_format=torch.channels_last))


def _encoder(width: int, depths: tuple[int, ...], latent_channels: int) -> Stack:
    layers: list[nn.Module] = [same_size_conv(3, width)]
    for level, depth in enumerate(depths):
        if level:
            layers.append(Conv(width, width, 3, stride=2, padding=1, bias=False))
        layers += [TinyBlock(width) for _ in range(depth)]
    return Stack(*layers, same_size_conv(width, latent_channels))


def _decoder(width: int, depths: tuple[int, ...], latent_channels: int) -> Stack:
    layers: list[nn.Module] = [same_size_conv(latent_channels, width), nn.ReLU(True)]
    for level, depth in enumerate(depths):
        if level:
            layers.append(nn.Upsample(scale_factor=2))
            layers.append(Conv(width, width, 3, padding=1, bias=False))
        layers += [TinyBlock(width) for _ in range(depth)]
    return Stack(*layers, same_size_conv(width, 3))
