"""The sizes of an SDMatte. The defaults are the released model's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from ...core.errors import CheckpointError
from ...core.text import shown
from ...loaders.config import Config
from ...loaders.reading.json_files import read_object

LEVELS = 4
MAX_SIZE = 1 << 20
MAX_LAYERS = 128  # a config is checked against the weights only after the model is built

# Options of diffusers that change the result and no shape. Only these values are implemented.
FIXED_OPTIONS: Mapping[str, Any] = {
    "act_fn": "silu",
    "center_input_sample": False,
    "downsample_padding": 1,
    "flip_sin_to_cos": True,
    "freq_shift": 0,
    "mid_block_scale_factor": 1,
    "norm_eps": 1e-5,
    "scaling_factor": 0.18215,
}
FIXED_TINY_OPTIONS: Mapping[str, Any] = {
    "act_fn": "relu",
    "scaling_factor": 1,
    "upsample_fn": "nearest",
    "upsampling_scaling_factor": 2,
}


@dataclass(frozen=True)
class VAEConfig:
    block_out_channels: tuple[int, ...] = (128, 256, 512, 512)
    layers_per_block: int = 2
    norm_num_groups: int = 32
    latent_channels: int = 4

    def __post_init__(self) -> None:
        _check_widths(self.block_out_channels, self.layers_per_block, self.norm_num_groups)


@dataclass(frozen=True)
class TinyVAEConfig:
    """LiteSDMatte's autoencoder."""

    encoder_block_out_channels: tuple[int, ...] = (64, 64, 64, 64)
    decoder_block_out_channels: tuple[int, ...] = (64, 64, 64, 64)
    num_encoder_blocks: tuple[int, ...] = (1, 3, 3, 3)
    num_decoder_blocks: tuple[int, ...] = (3, 3, 3, 1)
    latent_channels: int = 4

    def __post_init__(self) -> None:
        if len({*self.encoder_block_out_channels, *self.decoder_block_out_channels}) != 1:
            raise ValueError("it needs one width throughout")
        for depths in (self.num_encoder_blocks, self.num_decoder_blocks):
            if len(depths) != LEVELS or max(depths) > MAX_LAYERS:
                raise ValueError(f"it needs four levels of at most {MAX_LAYERS} blocks")


@dataclass(frozen=True)
class UNetConfig:
    block_out_channels: tuple[int, ...] = (320, 640, 1280, 1280)
    attention_head_dim: tuple[int, ...] = (5, 10, 20, 20)
    """Despite diffusers' name for it, the number of heads at each level."""
    layers_per_block: int = 2
    norm_num_groups: int = 32
    cross_attention_dim: int = 1024
    bbox_embeddings_input_dim: int = 1280
    point_embeddings_input_dim: int = 1680

    def __post_init__(self) -> None:
        widths, heads = self.block_out_channels, self.attention_head_dim
        _check_widths(widths, self.layers_per_block, self.norm_num_groups)
        if len(heads) != len(widths) or any(w % h for w, h in zip(widths, heads, strict=True)):
            raise ValueError(f"the widths {widths} do not split into {heads} heads")


@dataclass(frozen=True)
class TextConfig:
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_attention_heads: int = 16
    num_hidden_layers: int = 23
    max_position_embeddings: int = 77
    vocab_size: int = 49408
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-5

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads or self.num_hidden_layers > MAX_LAYERS:
            raise ValueError(f"it needs whole heads and at most {MAX_LAYERS} layers")
        if self.hidden_act not in ("gelu", "quick_gelu"):
            raise ValueError("hidden_act is neither gelu nor quick_gelu")


@dataclass(frozen=True)
class SDMatteConfig:
    vae: VAEConfig | TinyVAEConfig = field(default_factory=VAEConfig)
    unet: UNetConfig = field(default_factory=UNetConfig)
    text: TextConfig = field(default_factory=TextConfig)

    @classmethod
    def from_folder(cls, folder: Path) -> SDMatteConfig:
        """Read vae.json, unet.json and text_encoder.json, or vae/config.json and so on."""
        vae = config_file(folder, "vae")
        is_tiny = "encoder_block_out_channels" in read_object(vae)
        return cls(
            _read(TinyVAEConfig, vae, FIXED_TINY_OPTIONS) if is_tiny else _read(VAEConfig, vae),
            _read(UNetConfig, config_file(folder, "unet")),
            _read(TextConfig, config_file(folder, "text_encoder")),
        )


def config_file(folder: Path, part: str) -> Path:
    """Return where a folder keeps the config of one part."""
    nested = folder / part / "config.json"
    return nested if os.path.isfile(nested) else folder / f"{part}.json"  # noqa: PTH113


def _check_widths(widths: tuple[int, ...], layers: int, groups: int) -> None:
    if len(widths) != LEVELS or layers > MAX_LAYERS or any(width % groups for width in widths):
        raise ValueError(
            f"it needs four widths in {groups} groups each, and at most {MAX_LAYERS} layers"
        )


_Config = TypeVar("_Config", VAEConfig, TinyVAEConfig, UNetConfig, TextConfig)


def _read(kind: type[_Config], path: Path, fixed: Mapping[str, Any] = FIXED_OPTIONS) -> _Config:
    config = Config(read_object(path), path)
    try:
        for name, value in fixed.items():
            if config.get(name, default=value) != value:
                raise ValueError(f"{name} is {shown(config.get(name))}, not {value!r}")
        given = [option for option in fields(kind) if config.spelling(option.name)]
        return kind(**{o.name: _like(o.default, o.name, config) for o in given})
    except ValueError as error:
        problem = f"this is not a config of SDMatte: {error}."
        raise CheckpointError(path, problem, "Use the one that came with the weights.") from error


def _like(default: Any, name: str, config: Config) -> Any:
    """Read a setting as the type of its default."""
    if isinstance(default, tuple):
        if not isinstance(items := config.get(name), list) or None in items:
            raise ValueError(f"{name} is not a list of whole numbers")
        return tuple(_like(0, name, replace(config, values={name: item})) for item in items)
    if isinstance(default, int):
        return config.count(name, least=1, most=MAX_SIZE)
    return config.text(name) if isinstance(default, str) else config.number(name)
