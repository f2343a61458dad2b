"""scaled_dot_product_attention, which torch.nn's attention layers call too."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from loft._ops.dropout import dropped
from loft._ops.operands import aten, number, runs
from loft._tensor import value_of
from loft._values import C, Value


@runs(F.scaled_dot_product_attention, aten.scaled_dot_product_attention.default)
def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    queries, keys, values = value_of(query), value_of(key), value_of(value)
    scale = 1 / math.sqrt(queries.shape[-1]) if scale is None else scale
    hides = attn_mask is not None and attn_mask.dtype == torch.bool
    mask = (
        value_of(~attn_mask)
        if attn_mask is not None and hides
        else value_of(attn_mask, queries.dtype)
    )

    heads, key_heads, value_heads = (x.shape[-3:-2] for x in (queries, keys, values))
    if (
        not dropout_p
        and scale > 0
        and key_heads == value_heads
        and (enable_gqa or heads == key_heads)
    ):
        return C.attend(queries, keys, values, {"mask": mask, "causal": is_causal, "scale": scale})

    # PyTorch's dropout mask is as large as the weights, so they may as well exist.
    if enable_gqa:
        keys, values = _repeat_heads(keys, *heads), _repeat_heads(values, *heads)
    scores = C.matmul(C.mul_scalar(queries, scale), C.transpose(keys, -1, -2))
    never = number(scores, -math.inf)
    if mask is not None:
        scores = C.where(mask, never, scores) if hides else C.add(scores, mask)
    if is_causal:
        later = C.triu(C.full(torch.bool, scores.shape[-2:], True), 1)
        scores = C.where(later, never, scores)
    weights = C.softmax(scores, -1)
    if dropout_p:
        noise = torch.empty(weights.shape, dtype=weights.dtype, device=query.device)
        weights = dropped(weights, dropout_p, noise)
    return C.matmul(weights, values)


def _repeat_heads(x: Value, heads: int) -> Value:
    """[..., G, S, D] -> [..., heads, S, D]."""
    *batch, groups, length, width = x.shape
    copies = C.expand(C.unsqueeze(x, -3), (*batch, groups, heads // groups, length, width))
    return C.reshape(copies, (*batch, heads, length, width))
