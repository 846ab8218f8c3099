"""Blocks that the autoencoder and the U-Net share. Attributes follow the checkpoint's names.

Shapes: B batch, C channels, H and W the sides of a feature map, N and M tokens.
"""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from ...kernels.nn.attention import attention
from ...kernels.nn.convolution import Conv, conv3x3


def same_size_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    return Conv(in_channels, out_channels, 3, padding=1)


def to_tokens(x: Tensor) -> Tensor:
    """[B, C, H, W] to [B, H·W, C]."""
    return x.flatten(2).transpose(1, 2)


def to_map(tokens: Tensor, like: Tensor) -> Tensor:
    """[B, H·W, C] back to the shape of `like`."""
    return tokens.transpose(1, 2).unflatten(2, like.shape[2:])


class ResnetBlock(nn.Module):
    """Two convolutions around a skip. In the U-Net, an embedding is added between them."""

    def __init__(
        self, in_channels: int, channels: int, groups: int, eps: float, embedding_width: int = 0
    ) -> None:
        super().__init__()
        self.norm1 = nn.GroupNorm(groups, in_channels, eps)
        self.conv1 = same_size_conv(in_channels, channels)
        if embedding_width:
            self.time_emb_proj = nn.Linear(embedding_width, channels)
        self.norm2 = nn.GroupNorm(groups, channels, eps)
        self.conv2 = same_size_conv(channels, channels)
        widens = in_channels != channels
        self.conv_shortcut = Conv(in_channels, channels, 1) if widens else nn.Identity()

    def forward(
        self, x: Tensor, embedding: Tensor | None = None, counts: Tensor | None = None
    ) -> Tensor:
        h = conv3x3(x, self.conv1, self.norm1, counts)
        if embedding is not None:
            h += self.time_emb_proj(F.silu(embedding))[:, :, None, None]
        h = conv3x3(h, self.conv2, self.norm2, counts)
        return h.add_(self.conv_shortcut(x))


class Downsample(nn.Module):
    """Halve the sides. The autoencoder pads only the right and the bottom; the U-Net, all round."""

    def __init__(self, channels: int, padding: int) -> None:
        super().__init__()
        self.conv = Conv(channels, channels, 3, stride=2, padding=padding)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv.forward(x if any(self.conv.padding) else F.pad(x, (0, 1, 0, 1)))


class Upsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = same_size_conv(channels, channels)

    def forward(self, x: Tensor, side: int | None = None) -> Tensor:
        """Double the sides, or return to the odd `side` that they were halved from."""
        if side in (None, 2 * x.shape[-1]):
            return conv3x3(x, self.conv, doubled=True)
        return conv3x3(F.interpolate(x, side, mode="nearest"), self.conv)


class Attention(nn.Module):
    def __init__(self, width: int, context_width: int, heads: int, *, biased: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.to_q = nn.Linear(width, width, biased)
        self.to_k = nn.Linear(context_width, width, biased)
        self.to_v = nn.Linear(context_width, width, biased)
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def forward(self, x: Tensor, context: Tensor, key_bias: Tensor | None = None) -> Tensor:
        """Attend from x [B, N, C] to context [1 or B, M, C'], adding key_bias [B, M]."""
        query, key, value = (
            tokens.unflatten(2, (self.heads, -1)).transpose(1, 2)  # [B, heads, N or M, C / heads]
            for tokens in (self.to_q(x), self.to_k(context), self.to_v(context))
        )
        attended = attention(query, key, value, key_bias).transpose(1, 2).flatten(2)
        return self.to_out(attended)
