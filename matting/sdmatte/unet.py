"""Stable Diffusion 2's U-Net, conditioned on a prompt instead of a timestep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...kernels.nn.convolution import conv3x3
from ...kernels.nn.group_norm import group_norm
from .config import LEVELS, UNetConfig
from .layers import Attention, Downsample, ResnetBlock, Upsample, same_size_conv, to_map, to_tokens

EPS = 1e-5
TRANSFORMER_NORM_EPS = 1e-6
OUTSIDE_PROMPT_BIAS = -10_000.0
BOX_COORDINATES = 4
LOWEST = LEVELS - 1


@dataclass(frozen=True)
class Conditioning:
    """What a level reads besides its input."""

    embedding: Tensor  # [B, E], of the opacity and the prompt's coordinates
    context: Tensor  # [1 or B, M, C], for cross-attention
    key_bias: Tensor  # [B, 1, S/8, S/8] float32, for self-attention


class UNet(nn.Module):
    def __init__(self, config: UNetConfig, latent_channels: int) -> None:
        super().__init__()
        widths, depth = config.block_out_channels, config.layers_per_block
        self.conv_in = same_size_conv(2 * latent_channels, widths[0])
        self.aux_conv_in = same_size_conv(latent_channels, config.cross_attention_dim)
        self.time_embedding = SinusoidEmbedding(widths[0], 4 * widths[0])
        self.bbox_embedding = SinusoidEmbedding(config.bbox_embeddings_input_dim, 4 * widths[0])
        self.point_embedding = SinusoidEmbedding(config.point_embeddings_input_dim, 4 * widths[0])

        skips = [widths[0]]  # the widths of what the way down leaves for the way up
        self.down_blocks = nn.ModuleList()
        for level, width in enumerate(widths):
            inputs = [skips[-1]] + [width] * (depth - 1)
            self.down_blocks.append(DownLevel(config, inputs, level))
            skips += [width] * (depth if level == LOWEST else depth + 1)
        self.mid_block = Middle(config, widths[-1], config.attention_head_dim[-1])
        self.up_blocks = nn.ModuleList()
        for level in range(LOWEST, -1, -1):
            from_below = [widths[min(level + 1, LOWEST)]] + [widths[level]] * depth
            inputs = [width + skips.pop() for width in from_below]
            self.up_blocks.append(UpLevel(config, inputs, level))
        self.conv_norm_out = nn.GroupNorm(config.norm_num_groups, widths[0], EPS)
        self.conv_out = same_size_conv(widths[0], latent_channels)

    def forward(
        self,
        image_latent: Tensor,
        prompt_latent: Tensor,
        prompt_mask: Tensor,
        coordinates: Sequence[Tensor],
        opacity: Tensor,
        text: Tensor,
    ) -> Tensor:
        """Return the alpha's latent.

        The latents are [B, 4, S/8, S/8] and `prompt_mask` is float32 [B, 1, S/8, S/8] in 0..1.
        `coordinates` are B boxes [4] or ten points [20], `opacity` is [1] and `text` [1, 77, C].
        """
        dtype = image_latent.dtype
        places = [
            (self.bbox_embedding if len(place) == BOX_COORDINATES else self.point_embedding)(
                place, dtype
            )
            for place in coordinates
        ]
        embedding = self.time_embedding(opacity, dtype) + torch.cat(places)
        key_bias = (1 - prompt_mask) * OUTSIDE_PROMPT_BIAS
        on_text = Conditioning(embedding, text, key_bias)
        on_prompt = Conditioning(embedding, to_tokens(self.aux_conv_in(prompt_latent)), key_bias)

        skips = [self.conv_in(torch.cat([image_latent, prompt_latent], dim=1))]
        for level in self.down_blocks:
            skips += level(skips[-1], on_text)
        x = self.mid_block(skips[-1], on_prompt)
        for level in self.up_blocks:
            x = level(x, skips, on_text)
        return conv3x3(x, self.conv_out, self.conv_norm_out)


class SinusoidEmbedding(nn.Module):
    """Spread a few numbers over cosines and sines of falling frequency, then mix them."""

    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.linear_1 = nn.Linear(in_width, width)
        self.linear_2 = nn.Linear(width, width)

    def forward(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """Turn float32 [N] into [1, width]."""
        half = self.linear_1.in_features // len(values) // 2
        steps = torch.arange(half, dtype=torch.float32, device=values.device)
        angles = values[:, None] * torch.exp(-math.log(10_000) * steps / half)  # [N, half]
        waves = torch.cat([angles.cos(), angles.sin()], dim=1).view(1, -1)
        return self.linear_2(F.silu(self.linear_1(waves.to(dtype))))


class Level(nn.Module):
    """Residual blocks at one resolution. Above the lowest, a transformer follows each."""

    def __init__(self, config: UNetConfig, inputs: Sequence[int], level: int) -> None:
        super().__init__()
        self.width, heads = config.block_out_channels[level], config.attention_head_dim[level]
        self.resnets = nn.ModuleList(_resnet(config, channels, self.width) for channels in inputs)
        self.attentions = nn.ModuleList(
            Transformer(config, self.width, heads) for _ in inputs if level < LOWEST
        )

    def step(self, index: int, x: Tensor, conditioning: Conditioning) -> Tensor:
        x = self.resnets[index](x, conditioning.embedding)
        return self.attentions[index](x, conditioning) if self.attentions else x


class DownLevel(Level):
    def __init__(self, config: UNetConfig, inputs: Sequence[int], level: int) -> None:
        super().__init__(config, inputs, level)
        self.downsamplers = nn.ModuleList([Downsample(self.width, 1)] if level < LOWEST else [])

    def forward(self, x: Tensor, conditioning: Conditioning) -> list[Tensor]:
        """Return the output of every step."""
        outputs = []
        for index in range(len(self.resnets)):
            x = self.step(index, x, conditioning)
            outputs.append(x)
        return outputs + [downsample(x) for downsample in self.downsamplers]


class UpLevel(Level):
    def __init__(self, config: UNetConfig, inputs: Sequence[int], level: int) -> None:
        super().__init__(config, inputs, level)
        self.upsamplers = nn.ModuleList([Upsample(self.width)] if level > 0 else [])

    def forward(self, x: Tensor, skips: list[Tensor], conditioning: Conditioning) -> Tensor:
        """Join each step with the last of `skips`, which is used up."""
        for index in range(len(self.resnets)):
            x = self.step(index, torch.cat([x, skips.pop()], dim=1), conditioning)
        for upsample in self.upsamplers:
            x = upsample(x, side=skips[-1].shape[-1])
        return x


class Middle(nn.Module):
    def __init__(self, config: UNetConfig, width: int, heads: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList([Transformer(config, width, heads)])
        self.resnets = nn.ModuleList(_resnet(config, width, width) for _ in range(2))

    def forward(self, x: Tensor, conditioning: Conditioning) -> Tensor:
        x = self.attentions[0](self.resnets[0](x, conditioning.embedding), conditioning)
        return self.resnets[1](x, conditioning.embedding)


class Transformer(nn.Module):
    """One transformer block over the pixels of a feature map."""

    def __init__(self, config: UNetConfig, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(config.norm_num_groups, width, TRANSFORMER_NORM_EPS)
        self.proj_in = nn.Linear(width, width)
        self.transformer_blocks = nn.ModuleList([Block(width, config.cross_attention_dim, heads)])
        self.proj_out = nn.Linear(width, width)

    def forward(self, x: Tensor, conditioning: Conditioning) -> Tensor:
        key_bias = F.interpolate(conditioning.key_bias, x.shape[2:], mode="nearest").flatten(1)
        tokens = self.proj_in(to_tokens(group_norm(x, self.norm)))
        tokens = self.transformer_blocks[0](tokens, conditioning.context, key_bias)
        return x + to_map(self.proj_out(tokens), like=x)


class Block(nn.Module):
    def __init__(self, width: int, context_width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, EPS)
        self.attn1 = Attention(width, width, heads)
        self.norm2 = nn.LayerNorm(width, EPS)
        self.attn2 = Attention(width, context_width, heads)
        self.norm3 = nn.LayerNorm(width, EPS)
        # The identity stands where training had dropout, and keeps the checkpoint's numbering.
        net = nn.Sequential(GEGLU(width, 4 * width), nn.Identity(), nn.Linear(4 * width, width))
        self.ff = nn.ModuleDict({"net": net})

    def forward(self, x: Tensor, context: Tensor, key_bias: Tensor) -> Tensor:
        normed = self.norm1(x)
        x = x + self.attn1(normed, normed, key_bias)
        x = x + self.attn2(self.norm2(x), context)
        return x + self.ff["net"](self.norm3(x))


class GEGLU(nn.Module):
    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.proj = nn.Linear(in_width, 2 * width)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.proj(x).chunk(2, dim=-1)
        return F.gelu(gate).mul_(value)


def _resnet(config: UNetConfig, in_channels: int, channels: int) -> ResnetBlock:
    embedding_width = 4 * config.block_out_channels[0]
    return ResnetBlock(in_channels, channels, config.norm_num_groups, EPS, embedding_width)
