"""Turn the vocabulary in a GGUF header back into Mistral's `tekken.json`.

The converter writes it as a `gpt2` vocabulary: the special tokens, then the others by rank, with
each byte as one printable character. The merges follow from the ranks.
"""

from __future__ import annotations

import base64
import json

from ...core.text import quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.reading.source import MalformedError, reading
from .vocabulary import NORMAL, tokenizer_keys, typed_array

# Bytes that print stand for themselves. The others take the characters from 256 on, in order.
_PRINTING = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTING]
BYTE_OF = {chr(byte): byte for byte in _PRINTING} | {chr(256 + n): b for n, b in enumerate(_OTHERS)}


def tekken_model(checkpoint: Checkpoint) -> bytes | None:
    """Return as much of a `tekken.json` as a GGUF file has, or None for another vocabulary."""
    keys = tokenizer_keys(checkpoint)
    if keys.get("model") != "gpt2" or keys.get("pre", "tekken") != "tekken":
        return None
    with reading(checkpoint.path):
        tokens, types = typed_array(keys, "tokens", str), typed_array(keys, "token_type", int)
        if len(tokens) != len(types) or NORMAL not in types:
            raise MalformedError("its vocabulary is empty, or lacks the types of its tokens")
        special_count = types.index(NORMAL)
        vocabulary = [
            {"rank": rank, "token_bytes": base64.b64encode(_bytes_of(token)).decode()}
            for rank, token in enumerate(tokens[special_count:])
        ]
    special = [
        {"rank": rank, "token_str": token, "is_control": True}
        for rank, token in enumerate(tokens[:special_count])
    ]
    config = {"default_vocab_size": len(tokens), "default_num_special_tokens": special_count}
    return json.dumps({"config": config, "vocab": vocabulary, "special_tokens": special}).encode()


def _bytes_of(token: str) -> bytes:
    try:
        return bytes(BYTE_OF[character] for character in token)
    except KeyError:
        raise MalformedError(f"its token {quoted(token)} does not stand for bytes") from None
