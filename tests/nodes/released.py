"""Released diffusion models at their true sizes: the headers of ComfyUI's own networks, no values.

Import this where ComfyUI can be imported.
"""

import json
import math
from contextlib import contextmanager

import comfy.ops
import comfy.supported_models as supported
import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.ldm.wan.vae import WanVAE
from torch.utils._python_dispatch import _disable_current_modes
from transformers import CLIPTextConfig, T5Config, T5EncoderModel
from transformers.models.clip.modeling_clip import CLIPEncoder

CODES = {"BF16": 2, "F16": 2, "F32": 4}
# Each as its authors' config has it.
FLUX = {
    "in_channels": 16,
    "out_channels": 16,
    "patch_size": 2,
    "vec_in_dim": 768,
    "qkv_bias": True,
    "context_in_dim": 4096,
    "hidden_size": 3072,
    "mlp_ratio": 4.0,
    "num_heads": 24,
    "depth": 19,
    "depth_single_blocks": 38,
    "axes_dim": [16, 56, 56],
    "theta": 10_000,
    "txt_ids_dims": [],
}
SDXL = {
    "image_size": 32,
    "in_channels": 4,
    "out_channels": 4,
    "num_classes": "sequential",
    "use_spatial_transformer": True,
    "legacy": False,
    "num_res_blocks": [2, 2, 2],
    "channel_mult": [1, 2, 4],
    "transformer_depth_middle": 10,
    "transformer_depth_output": [0, 0, 0, 2, 2, 2, 10, 10, 10],
}
Z_IMAGE = {
    "in_channels": 16,
    "cap_feat_dim": 2560,
    "n_layers": 30,
    "n_heads": 30,
    "n_kv_heads": 30,
    "axes_dims": [32, 48, 48],
    "ffn_dim_multiplier": 8 / 3,
    "z_image_modulation": True,
    "qk_norm": True,
    "pad_tokens_multiple": 32,
}
SETTINGS = {
    "Flux": FLUX,
    "SDXL": SDXL,
    "ZImage": Z_IMAGE,
    "QwenImage": {},
    "WAN21_T2V": {"dim": 5120, "ffn_dim": 13_824, "num_heads": 40, "num_layers": 40},
}


@contextmanager
def on_meta():
    with _disable_current_modes(), torch.device("meta"):
        yield


def write(path, shapes, code="BF16"):
    header, end = {}, 0
    for name, shape in shapes.items():
        span = [end, end := end + math.prod(shape) * CODES[code]]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    return path


def shapes_of(network, prefix=""):
    return {prefix + name: list(tensor.shape) for name, tensor in network.state_dict().items()}


@on_meta()
def diffusion_model(family, prefix=""):
    kind = getattr(supported, family)
    config = kind(kind.unet_config | SETTINGS[family])
    config.set_inference_dtype(torch.bfloat16, None)
    config.custom_operations = comfy.ops.disable_weight_init
    return shapes_of(config.get_model({}, device=torch.device("meta")).diffusion_model, prefix)


@on_meta()
def image_vae(prefix=""):
    sizes = {"z_channels": 4, "in_channels": 3, "out_ch": 3, "ch": 128, "ch_mult": [1, 2, 4, 4]}
    rest = {"double_z": True, "resolution": 256, "num_res_blocks": 2, "attn_resolutions": []}
    return shapes_of(AutoencoderKL(ddconfig=sizes | rest, embed_dim=4), prefix)


@on_meta()
def wan_vae():
    return shapes_of(WanVAE(dim=96, z_dim=16, temperal_downsample=[False, True, True]))


@on_meta()
def t5_xxl():
    sizes = {"d_model": 4096, "d_ff": 10_240, "num_layers": 24, "num_heads": 64}
    shapes = shapes_of(T5EncoderModel(T5Config(**sizes, feed_forward_proj="gated-gelu")))
    return {name: shape for name, shape in shapes.items() if "embed_tokens" not in name}


@on_meta()
def clip_l(prefix=""):
    config = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    embedding = {f"{prefix}text_model.embeddings.token_embedding.weight": [49_408, 768]}
    return shapes_of(CLIPEncoder(config), f"{prefix}text_model.encoder.") | embedding
