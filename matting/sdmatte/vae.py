"""Stable Diffusion's autoencoder, between images and latents an eighth of their size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from torch import Tensor, nn

from ...kernels.nn.convolution import Conv, conv3x3
from ...kernels.nn.group_norm import group_norm
from .config import VAEConfig
from .layers import Attention, Downsample, ResnetBlock, Upsample, same_size_conv, to_map, to_tokens
from .repeats import Repeats

EPS = 1e-6
LATENT_SCALE = 0.18215


class VAE(nn.Module):
    def __init__(self, config: VAEConfig) -> None:
        super().__init__()
        latent, self.width = config.latent_channels, config.block_out_channels[0]
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.quant_conv = Conv(2 * latent, 2 * latent, 1)
        self.post_quant_conv = Conv(latent, latent, 1)

    def encode(self, image: Tensor) -> Tensor:
        """Turn image [B, 3, S, S] in −1..1 into the mean of its latent, [B, 4, S/8, S/8]."""
        mean, _log_variance = self.quant_conv(self.encoder(image)).chunk(2, dim=1)
        return mean * LATENT_SCALE

    def decode(self, latent: Tensor) -> Tensor:
        """Return the mean of the picture's colours, float32 [B, S, S] around −1..1."""
        return self.decoder(self.post_quant_conv(latent / LATENT_SCALE)).float().mean(dim=1)


class Encoder(nn.Module):
    def __init__(self, config: VAEConfig) -> None:
        super().__init__()
        widths, groups = config.block_out_channels, config.norm_num_groups
        self.conv_in = same_size_conv(3, widths[0])
        self.down_blocks = _levels(widths, config.layers_per_block, groups)
        for level, width in zip(self.down_blocks, widths[:-1], strict=False):
            level.add_module("downsamplers", nn.ModuleList([Downsample(width, padding=0)]))
        self.mid_block = Middle(widths[-1], groups)
        self.conv_norm_out = nn.GroupNorm(groups, widths[-1], EPS)
        self.conv_out = same_size_conv(widths[-1], 2 * config.latent_channels)

    def forward(self, x: Tensor) -> Tensor:
        repeats = Repeats(x)
        x = self.conv_in(repeats.trim(x)[0])
        for layer in chain(_layers(self.down_blocks), self.mid_block.layers()):
            x, counts = repeats.trim(x)
            if isinstance(layer, Downsample):
                x = layer(x)
                repeats.halve()
            else:
                x = layer(x, counts=counts)
        x, counts = repeats.trim(x)
        return repeats.restore(conv3x3(x, self.conv_out, self.conv_norm_out, counts))


class Decoder(nn.Module):
    def __init__(self, config: VAEConfig) -> None:
        super().__init__()
        widths, groups = config.block_out_channels[::-1], config.norm_num_groups
        self.conv_in = same_size_conv(config.latent_channels, widths[0])
        self.mid_block = Middle(widths[0], groups)
        self.up_blocks = _levels(widths, config.layers_per_block + 1, groups)
        for level, width in zip(self.up_blocks, widths[:-1], strict=False):
            level.add_module("upsamplers", nn.ModuleList([Upsample(width)]))
        self.conv_norm_out = nn.GroupNorm(groups, widths[-1], EPS)
        self.conv_out = same_size_conv(widths[-1], 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv_in(x)
        for layer in chain(self.mid_block.layers(), _layers(self.up_blocks)):
            x = layer(x)
        return conv3x3(x, self.conv_out, self.conv_norm_out)


class Middle(nn.Module):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList([PixelAttention(width, groups)])
        self.resnets = nn.ModuleList(ResnetBlock(width, width, groups, EPS) for _ in range(2))

    def layers(self) -> tuple[nn.Module, ...]:
        return self.resnets[0], self.attentions[0], self.resnets[1]


class PixelAttention(Attention):
    """One head of self-attention over a whole feature map."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__(width, width, heads=1, biased=True)
        self.group_norm = nn.GroupNorm(groups, width, EPS)

    def forward(self, x: Tensor, counts: Tensor | None = None) -> Tensor:  # type: ignore[override]
        tokens = to_tokens(group_norm(x, self.group_norm, counts))
        key_bias = None if counts is None else counts.flatten().log()
        return x + to_map(super().forward(tokens, tokens, key_bias), like=x)


def _levels(widths: Sequence[int], depth: int, groups: int) -> nn.ModuleList:
    """Build `depth` residual blocks per width, the first of each taking the width before."""
    levels = nn.ModuleList()
    for before, width in zip((widths[0], *widths), widths, strict=False):
        inputs = [before] + [width] * (depth - 1)
        resnets = nn.ModuleList(ResnetBlock(channels, width, groups, EPS) for channels in inputs)
        levels.append(nn.ModuleDict({"resnets": resnets}))
    return levels


def _layers(levels: nn.ModuleList) -> Iterator[nn.Module]:
    """Run the levels as one flat list, so that no level's input is held while it works."""
    return chain.from_iterable(part.children() for level in levels for part in level.children())
