"""Random LoRAs under the names that their writers give them."""

import torch
from safetensors.torch import save_file

PAIRS = {
    "kohya": (".lora_up.weight", ".lora_down.weight"),
    "peft": (".lora_B.weight", ".lora_A.weight"),
    "peft, named": (".lora_B.default.weight", ".lora_A.default.weight"),
    "mochi": (".lora_B", ".lora_A"),
    "processor": ("_lora.up.weight", "_lora.down.weight"),
    "diffusers": (".lora.up.weight", ".lora.down.weight"),
    "text encoder": (".lora_linear_layer.up.weight", ".lora_linear_layer.down.weight"),
}


def random(*shape):
    return torch.randn(shape) / 4


def pair(layer, shape, dialect="kohya", rank=2):
    up, down = PAIRS[dialect]
    ones = [1] * (len(shape) - 2)
    return {layer + up: random(shape[0], rank, *ones), layer + down: random(rank, *shape[1:])}


def parts(layer, **shapes):
    return {f"{layer}.{ending}": random(*shape) for ending, shape in shapes.items()}


def every_kind(layer, shape):
    """Return a LoRA of each kind and dialect for a weight whose first two sizes are even."""
    rows, inputs, *kernel = shape
    flat, ones = torch.Size(shape[1:]).numel(), [1] * len(kernel)
    alpha = {f"{layer}.alpha": torch.tensor(3.0)}
    loha = {"hada_w1_a": (rows, 2), "hada_w1_b": (2, flat), "hada_w2_a": (rows, 2)}
    inner = {"lokr_w2_a": (rows // 2, 2), "lokr_w2_b": (2, flat // 2)}
    whole = {"lokr_w2": (rows // 2, inputs // 2, *kernel)}
    kinds = {dialect: pair(layer, shape, dialect) for dialect in PAIRS}
    kinds |= {
        "alpha": pair(layer, shape) | alpha,
        "loha": parts(layer, **loha, hada_w2_b=(2, flat)) | alpha,
        "lokr": parts(layer, lokr_w1=(2, 2), **whole) | alpha,
        "lokr, inner factors": parts(layer, lokr_w1=(2, 2), **inner) | alpha,
        "lokr, outer factors": parts(layer, lokr_w1_a=(2, 1), lokr_w1_b=(1, 2), **whole) | alpha,
        "dora by columns": pair(layer, shape) | parts(layer, dora_scale=(1, inputs, *ones)) | alpha,
        "differences": parts(layer, diff=shape, diff_b=(rows,)),
        "norm": parts(layer, w_norm=shape, b_norm=(rows,)),
        "set": parts(layer, set_weight=shape),
    }
    if kernel:
        core = (2, 2, *kernel)
        middle = {f"{layer}.lora_mid.weight": random(*core)}
        kinds["locon"] = pair(layer, (rows, inputs, *ones)) | middle | alpha
        tucker = {"w{}_a": (2, rows), "w{}_b": (2, inputs), "t{}": core}
        both = {f"hada_{role.format(n)}": size for n in "12" for role, size in tucker.items()}
        kinds["loha, tucker"] = parts(layer, **both) | alpha
    return kinds


def saved(path, tensors, **metadata):
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, metadata)
    return path
