"""LyCORIS's other kinds. PEFT saves its LoHa and LoKr with the same endings.

    LoHa    (hada_w1_a · hada_w1_b) ⊙ (hada_w2_a · hada_w2_b) × alpha / rank
    LoKr    lokr_w1 ⊗ lokr_w2. Either may be stored as _a · _b; only then does alpha / rank apply

A factor `_a` is [out, rank] and `_b` is [rank, in]. With a Tucker core (`hada_t1`, `hada_t2` or
`lokr_t2`, [rank, rank, *kernel]) between them, `_a` is [rank, out].
"""

from .adapter import GLORA, LOHA, LOKR, OFT, Dialect

_FACTORS = ("w1_a", "w1_b", "w2_a", "w2_b")
DIALECT = Dialect(
    "LyCORIS",
    {
        **{rf"\.hada_{role}": (LOHA, role) for role in (*_FACTORS, "t1", "t2")},
        **{rf"\.lokr_{role}": (LOKR, role) for role in (*_FACTORS, "w1", "w2", "t2")},
        **{rf"\.{role}": (OFT, role) for role in ("oft_blocks", "rescale")},
        **{rf"\.{role}\.weight": (GLORA, f"{role}.weight") for role in ("a1", "a2", "b1", "b2")},
    },
)

NAMED_ONLY = {
    "oft_diag": "OFT",
    "oft_R": "PEFT's OFT",
    "boft_R": "PEFT's BOFT",
    "on_input": "IA3",
    "ia3_l": "IA3",
    "lambda_layer": "T-LoRA",
}
"""Kinds that nothing here applies, by a level in the names of their tensors."""
