"""Attention with a bias per key, without the n×n matrix of scores."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..registry import BackEnd, Call, Operation

QUERY_CHUNK = 4_096  # bounds the scores on devices where torch has no fused kernel
UNDERFLOW = 104.0  # exp(-104) is 0 in float32


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Attend from query [B, heads, N, D] to key and value [1 or B, heads, M, D].

    `bias` is float32 [M] or [B, M], and is added to every query's scores.
    """
    key, value = (tokens.expand(len(query), -1, -1, -1) for tokens in (key, value))
    if bias is None:
        return ATTEND.run(Call.like(query), query, key, value, None)
    biases = bias.expand(len(query), -1)
    each = zip(query.split(1), key.split(1), value.split(1), biases, strict=True)
    return torch.cat([ATTEND.run(Call.like(query), *one) for one in each])


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and query.dtype != torch.float32:
        bias = bias - bias.max()  # 16 bits would round a large bias by more than any score
    mask = bias.to(query.dtype).view(1, 1, 1, -1) if bias is not None and bias.any() else None
    chunks = query.split(QUERY_CHUNK, dim=2)
    return torch.cat([F.scaled_dot_product_attention(q, key, value, mask) for q in chunks], dim=2)


def _attend_to_fewer(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None:
        kept = _keys_that_count(query, key, bias)
        key, value, bias = key[:, :, kept], value[:, :, kept], bias[kept]
    return _attend(query, key, value, bias)


def _keys_that_count(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    """Leave out keys whose bias is so low that no score could give them any weight."""
    longest_query, longest_key = (
        torch.linalg.vector_norm(vectors, dim=-1, dtype=torch.float32).max()
        for vectors in (query, key)
    )
    largest_score = longest_query * longest_key / math.sqrt(query.shape[-1])
    is_negligible: Tensor = bias < bias.max() - 2 * largest_score - UNDERFLOW
    return (~is_negligible).nonzero()[:, 0]


ATTEND = Operation("attend", _attend, BackEnd("fewer keys", _attend_to_fewer))
