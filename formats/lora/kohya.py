"""LoRA and LoCon as kohya's scripts, LyCORIS, OneTrainer and ComfyUI save them.

A layer is usually `lora_unet_` or `lora_te1_` and its path, with underscores in place of dots.

    lora_down.weight    [rank, in, *kernel]     the weight gains alpha / rank × up·down
    lora_up.weight      [out, rank, *ones]
    lora_mid.weight     [rank, rank, *kernel]   between the two; down's kernel is then ones
    alpha               []                      without it the scale is 1
    dora_scale          [out, *ones] or [1, in, *ones]; DoRA's lengths of the rows or the columns
    reshape_weight      the layer's new shape, in a control LoRA that gives it more inputs

The last three also go with the parts of other dialects.
"""

from .adapter import LORA, Dialect

DIALECT = Dialect(
    "kohya",
    {
        r"\.lora_down\.weight": (LORA, "down"),
        r"\.lora_up\.weight": (LORA, "up"),
        r"\.lora_mid\.weight": (LORA, "mid"),
        r"\.alpha": ("", "alpha"),
        r"\.reshape_weight": ("", "new shape"),
        r"\.dora_scale": ("", "magnitude"),
    },
)
