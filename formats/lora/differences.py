"""Whole tensors in a LoRA, as LyCORIS and the tools that extract a LoRA from a model save them.

diff, w_norm      the weight gains this
diff_b, b_norm    the bias gains this
set_weight        this replaces the weight
"""

from .adapter import DIFFERENCE, REPLACEMENT, Dialect

DIALECT = Dialect(
    "differences",
    {
        r"\.(?:diff|w_norm)": (DIFFERENCE, "weight"),
        r"\.(?:diff_b|b_norm)": (DIFFERENCE, "bias"),
        r"\.set_weight": (REPLACEMENT, "weight"),
    },
)
