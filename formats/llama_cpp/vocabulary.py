"""Turn the vocabulary in a GGUF header back into the SentencePiece model that it was made from.

llama.cpp's converter calls a unigram model `t5` and a BPE model `llama`. Under `tokenizer.ggml.`
it writes:

- `tokens`, `scores` and `token_type`, one of each per row of the embedding. The types have
  SentencePiece's numbers. Rows that the model has no piece for are unused `[PADn]` tokens.
- The normalizer, as `precompiled_charsmap`, `add_space_prefix` and `remove_extra_whitespaces`.
- Ids such as `eos_token_id`, if the model's JSON files give them.

It writes user-defined pieces as normal ones, and the tokens in `added_tokens.json` as user-defined,
even the special ones. Byte fallback shows only in that there are byte tokens. Tokens that
`tokenizer_config.json` lists, as Gemma's does, get the score -1000. The special ones become control
tokens, even the unknown one, and in the others each `▁` becomes a space.

The result is a `ModelProto` in protobuf's wire format. The field numbers are those of
`sentencepiece_model.proto`.
"""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core.text import counted, quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.gguf.file import is_gguf, read_keys
from ...loaders.reading.source import MalformedError, SourceFile, reading

PREFIX = "tokenizer.ggml."
UNIGRAM, BPE = "t5", "llama"
MODEL_TYPES = {UNIGRAM: 1, BPE: 2}
LISTED_SCORE = -1000.0
RESERVED_IDS = 4  # SentencePiece's own control pieces come first: unknown, start, end and padding

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = TOKEN_TYPES = range(1, 7)
BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))
FLOAT32_MAX = 3.4028234663852886e38

VARINT, SIZED, FIXED32 = 0, 2, 5  # protobuf's wire types
# SentencePiece finds its special pieces by their text, which these fields of TrainerSpec hold.
SPECIAL_FIELDS = {"unknown": 45, "bos": 46, "eos": 47, "padding": 48}


class _Piece(NamedTuple):
    text: str
    score: float
    type: int


def sentencepiece_model(checkpoint: Checkpoint) -> bytes | None:
    """Return the contents of a `spiece.model` for a checkpoint that came from a GGUF file.

    This reads the file's header again. Returns None unless it holds a SentencePiece vocabulary, as
    T5, UMT5 and Gemma do. Raises CheckpointError if the vocabulary is damaged.
    """
    keys = tokenizer_keys(checkpoint)
    if keys.get("model") not in (UNIGRAM, BPE) or "tokens" not in keys:
        return None
    with reading(checkpoint.path):
        pieces = _pieces(keys)
        _check_pieces(pieces)
        listed = b"".join(_field(1, _piece_message(piece)) for piece in pieces)
        return listed + _field(2, _trainer_spec(keys, pieces)) + _field(3, _normalizer_spec(keys))


def tokenizer_keys(checkpoint: Checkpoint) -> dict[str, Any]:
    """Read the tokenizer's keys from the GGUF file that a checkpoint came from, if any."""
    source = next(filter(is_gguf, map(SourceFile.at, checkpoint.files)), None)
    return read_keys(source, PREFIX) if source else {}


def _pieces(keys: Mapping[str, Any]) -> list[_Piece]:
    texts = typed_array(keys, "tokens", str)
    scores, types = typed_array(keys, "scores", float), typed_array(keys, "token_type", int)
    if not len(texts) == len(scores) == len(types):
        raise MalformedError(
            f"its vocabulary has {counted(len(texts), 'token')}, "
            f"{counted(len(scores), 'score')} and {counted(len(types), 'token type')}"
        )
    # A trained piece's score is below 0, or -0.0 for the first merge. A user-defined piece's is 0.
    pieces = [
        _Piece(text, score, USER_DEFINED if kind == NORMAL and str(score) == "0.0" else kind)
        for text, score, kind in zip(texts, scores, types, strict=True)
    ]
    while pieces and pieces[-1].type == UNUSED and pieces[-1].text.startswith("[PAD"):
        pieces.pop()
    if keys["model"] == BPE:
        unknown = _special_ids(keys, len(pieces)).get("unknown")
        return [_unlisted(piece, index, unknown) for index, piece in enumerate(pieces)]
    for role, index in _special_ids(keys, len(pieces)).items():
        if pieces[index].type == USER_DEFINED:
            pieces[index] = pieces[index]._replace(type=UNKNOWN if role == "unknown" else CONTROL)
    return pieces


def _unlisted(piece: _Piece, index: int, unknown_id: int | None) -> _Piece:
    """Undo what being listed did to a piece. Text never encodes to a control piece."""
    if piece.score != LISTED_SCORE or piece.type not in (CONTROL, USER_DEFINED):
        return piece
    if index == unknown_id or (unknown_id is None and piece.text == "<unk>"):
        return piece._replace(type=UNKNOWN)
    kind = piece.type if index < RESERVED_IDS else USER_DEFINED
    return _Piece(piece.text.replace(" ", "▁"), 0.0, kind)


def typed_array(keys: Mapping[str, Any], key: str, kind: type) -> list[Any]:
    values = keys.get(key, [])
    if not isinstance(values, list) or any(type(value) is not kind for value in values):
        raise MalformedError(f"its {PREFIX}{key} is not an array of {kind.__name__} values")
    return values


def _special_ids(keys: Mapping[str, Any], count: int) -> dict[str, int]:
    """Return the ids that name a piece. Some files have -1, or 2**32 - 1, for none."""
    ids = {role: keys.get(f"{role}_token_id") for role in SPECIAL_FIELDS}
    return {role: index for role, index in ids.items() if type(index) is int and 0 <= index < count}


def _check_pieces(pieces: Sequence[_Piece]) -> None:
    """Refuse what SentencePiece would, whose errors do not name the file."""
    seen = set()
    for index, (text, score, kind) in enumerate(pieces):
        if not text or text in seen:
            raise MalformedError(f"its token {index:,}, {quoted(text)}, is empty or listed twice")
        if kind not in TOKEN_TYPES or math.isnan(score) or abs(score) > FLOAT32_MAX:
            raise MalformedError(f"its token {index:,} has the type {kind} and the score {score}")
        seen.add(text)
    counts = Counter(piece.type for piece in pieces)
    if counts[UNKNOWN] != 1:
        raise MalformedError(f"its vocabulary has {counts[UNKNOWN]:,} unknown tokens, not one")
    if counts[BYTE] and {piece.text for piece in pieces if piece.type == BYTE} != BYTE_TOKENS:
        raise MalformedError(f"its {counts[BYTE]:,} byte tokens are not <0x00> to <0xFF>")


def _piece_message(piece: _Piece) -> bytes:
    return _field(1, piece.text.encode()) + _field(2, piece.score) + _field(3, piece.type)


def _trainer_spec(keys: Mapping[str, Any], pieces: Sequence[_Piece]) -> bytes:
    has_byte_fallback = any(piece.type == BYTE for piece in pieces)
    kind = _field(3, MODEL_TYPES[keys["model"]]) + _field(35, has_byte_fallback)
    return kind + b"".join(
        _field(SPECIAL_FIELDS[role], pieces[index].text.encode())
        for role, index in _special_ids(keys, len(pieces)).items()
        if pieces[index].type != USER_DEFINED  # a chat model may name the end of a turn
    )


def _normalizer_spec(keys: Mapping[str, Any]) -> bytes:
    signed_or_not = typed_array(keys, "precompiled_charsmap", int)
    return (
        _field(2, bytes(value & 0xFF for value in signed_or_not))
        + _field(3, bool(keys.get("add_space_prefix", keys["model"] == BPE)))
        + _field(4, bool(keys.get("remove_extra_whitespaces")))
    )


def _field(number: int, value: bytes | float) -> bytes:
    if isinstance(value, bytes):
        return _varint(number << 3 | SIZED) + _varint(len(value)) + value
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value)
    return _varint(number << 3 | FIXED32) + struct.pack("<f", value)


def _varint(value: int) -> bytes:
    """Write seven bits a byte, the lowest first. The top bit says that more follow."""
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
