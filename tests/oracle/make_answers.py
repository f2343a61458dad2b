#!/usr/bin/env python3
"""Write PyTorch's and higher's answers for the C tests: make_answers.py OUT_FILE."""

import copy
import sys
from functools import partial

import higher
import torch
import torch.nn.functional as F
from make_cases import MeanOver, Residual
from safetensors.torch import save_file
from torch import nn, optim

n = torch.randn


def positive(*shape):
    return 0.5 + torch.rand(*shape)


def index(bound, *shape):
    return torch.randint(bound, shape)


def exactly(*values):
    return torch.tensor(values, dtype=torch.float64)


def op_rows():
    """The rows of tests/core/op_rows.h."""
    return {
        "add": ([n(2, 1, 4), n(3, 1)], lambda x, y: x + y),
        "sub": ([n(2, 1, 4), n(3, 1)], lambda x, y: x - y),
        "mul": ([n(2, 1, 4), n(3, 1)], lambda x, y: x * y),
        "div": ([n(3, 4), positive(4)], lambda x, y: x / y),
        "pow": ([positive(3, 4), n(4)], lambda x, y: x**y),
        "neg": ([n(3, 4)], lambda x: -x),
        "add_scalar": ([positive(3, 4)], lambda x: x + 1.7),
        "mul_scalar": ([positive(3, 4)], lambda x: x * 1.7),
        "div_scalar": ([positive(3, 4)], lambda x: x / 1.7),
        "pow_scalar": ([positive(3, 4)], lambda x: x**1.7),
        "square": ([n(3, 4)], lambda x: x.square()),
        "exp": ([n(3, 4)], lambda x: x.exp()),
        "sin": ([n(3, 4)], lambda x: x.sin()),
        "cos": ([n(3, 4)], lambda x: x.cos()),
        "abs": ([n(3, 4)], lambda x: x.abs()),
        "sign": ([n(3, 4)], lambda x: x.sign()),
        "relu": ([n(3, 4)], lambda x: x.relu()),
        "sigmoid": ([n(3, 4)], lambda x: x.sigmoid()),
        "tanh": ([n(3, 4)], lambda x: x.tanh()),
        "sum": ([n(3, 4)], lambda x: x.sum()),
        "mean": ([n(3, 4)], lambda x: x.mean()),
        "max": ([n(3, 4)], lambda x: x.max()),
        "norm": ([n(3, 4)], lambda x: x.norm()),
        "sqrt": ([positive(3, 4)], lambda x: x.sqrt()),
        "log": ([positive(3, 4)], lambda x: x.log()),
        "log1p": ([positive(3, 4)], lambda x: x.log1p()),
        "gelu": ([n(3, 4)], lambda x: F.gelu(x)),
        "silu": ([n(3, 4)], lambda x: F.silu(x)),
        "softplus": ([n(3, 4)], lambda x: F.softplus(x)),
        "leaky_relu": ([n(3, 4)], lambda x: F.leaky_relu(x, 0.3)),
        "elu": ([n(3, 4)], lambda x: F.elu(x, 0.3)),
        "clamp": ([n(3, 4)], lambda x: x.clamp(-0.5, 0.7)),
        "minimum": ([n(3, 4), n(4)], lambda x, y: x.minimum(y)),
        "maximum": ([n(3, 4), n(4)], lambda x, y: x.maximum(y)),
        "equal": ([index(3, 3, 4), index(3, 4)], lambda x, y: x == y),
        "not_equal": ([index(3, 3, 4), index(3, 4)], lambda x, y: x != y),
        "less": ([index(3, 3, 4), index(3, 4)], lambda x, y: x < y),
        "less_equal": ([index(3, 3, 4), index(3, 4)], lambda x, y: x <= y),
        "greater": ([index(3, 3, 4), index(3, 4)], lambda x, y: x > y),
        "greater_equal": ([index(3, 3, 4), index(3, 4)], lambda x, y: x >= y),
        "isfinite": ([n(3, 4)], lambda x: x.log().isfinite()),
        "where": ([n(3, 4), n(4), n(3, 1) > 0], lambda x, y, z: torch.where(z, x, y)),
        "cast": ([n(3, 4)], lambda x: (3 * x).long()),
        "sum_over": ([n(2, 3, 4)], lambda x: x.sum((0, 2))),
        "mean_over": ([n(2, 3, 4)], lambda x: x.mean(1, True)),
        "var_over": ([n(2, 3, 4)], lambda x: x.var((1, 2))),
        "max_over": ([n(2, 3, 4)], lambda x: x.amax(1)),
        "norm_over": ([n(2, 3, 4)], lambda x: x.norm(dim=0)),
        "logsumexp_over": ([n(2, 3, 4)], lambda x: x.logsumexp((0, 2))),
        "argmax": ([n(2, 3, 4)], lambda x: x.argmax(1)),
        "cumsum": ([n(2, 3, 4)], lambda x: x.cumsum(1)),
        "softmax": ([n(2, 3, 4)], lambda x: x.softmax(1)),
        "log_softmax": ([n(2, 3, 4)], lambda x: x.log_softmax(1)),
        "reshape": ([n(2, 3, 4)], lambda x: x.reshape(4, -1, 2)),
        "flatten": ([n(2, 3, 4)], lambda x: x.flatten(1)),
        "permute": ([n(2, 3, 4)], lambda x: x.permute(2, 0, 1)),
        "transpose": ([n(2, 3, 4)], lambda x: x.transpose(0, -1)),
        "expand": ([n(3, 1)], lambda x: x.expand(2, -1, 4)),
        "squeeze": ([n(3, 1, 2)], lambda x: x.squeeze(1)),
        "unsqueeze": ([n(3, 4)], lambda x: x.unsqueeze(-2)),
        "slice": ([n(2, 7)], lambda x: x[:, 1:-1:2] * x[:, 4:]),
        "select": ([n(2, 3, 4)], lambda x: x[:, -1]),
        "concat": ([n(3, 4), n(3, 2)], lambda x, y: torch.cat([x, y] * 5, 1)),
        "stack": ([n(3, 4), n(3, 4)], lambda x, y: torch.stack([x, y, x], -1)),
        "pad": ([n(3, 4)], lambda x: F.pad(x, (1, 2), value=0.5)),
        "flip": ([n(2, 3, 4)], lambda x: x.flip(1)),
        "gather": ([n(3, 4), index(4, 2, 5)], lambda x, y: x.gather(1, y)),
        "scatter_add": ([n(3, 4), index(3, 5, 4), n(5, 4)], lambda x, y, z: x.scatter_add(0, y, z)),
        "index_select": ([n(2, 3, 4), index(3, 5)], lambda x, y: x.index_select(1, y)),
        "one_hot": ([index(4, 2, 3)], lambda x: F.one_hot(x, 4)),
        "matmul": ([n(2, 1, 3, 4), n(3, 4, 2)], lambda x, y: x @ y),
        "matmul_vectors": ([n(3), n(3, 4), n(4)], lambda x, y, z: (x @ y) * (y @ z).sum()),
        "linear": ([n(2, 3, 4), n(5, 4), n(5)], lambda x, y, z: F.linear(x, y, z)),
        "cosine_similarity": ([n(3, 1, 4), n(2, 4)], lambda x, y: F.cosine_similarity(x, y, -1)),
        "pairwise_distance": ([n(3, 4), n(2, 4)], lambda x, y: torch.cdist(x, y)),
        "conv2d": ([n(2, 2, 5, 4), n(3, 2, 3, 3), n(3)], lambda x, y, z: F.conv2d(x, y, z, 1, 1)),
        "conv2d_odd": (
            [n(1, 4, 6, 5), n(4, 2, 2, 3)],
            lambda x, y: F.conv2d(x, y, None, (2, 1), (1, 0), (2, 1), 2),
        ),
        "max_pool2d": ([n(1, 2, 5, 6)], lambda x: F.max_pool2d(x, 3, 2, 1)),
        "avg_pool2d": ([n(1, 2, 5, 6)], lambda x: F.avg_pool2d(x, 3, 2, 1)),
        "batch_norm": (
            [n(2, 3, 2, 3), n(3), n(3)],
            lambda x, y, z: F.batch_norm(x, None, None, y, z, True),
        ),
        "batch_norm_plain": ([n(3, 4)], lambda x: F.batch_norm(x, None, None, None, None, True)),
        "cross_entropy": ([n(3, 4), index(4, 3)], lambda x, y: F.cross_entropy(x, y)),
        "cross_entropy_each": (
            [n(3, 4), n(3, 4).softmax(1)],
            lambda x, y: F.cross_entropy(x, y, reduction="none"),
        ),
        "cross_entropy_with": (
            [n(3, 4), index(4, 3), positive(4)],
            lambda x, y, z: F.cross_entropy(x, y, z.detach(), label_smoothing=0.2),
        ),
        "cross_entropy_soft": (
            [n(3, 4), n(3, 4).softmax(1), positive(4)],
            lambda x, y, z: F.cross_entropy(x, y, z.detach(), label_smoothing=0.2),
        ),
        "mse": ([n(3, 4), n(3, 4)], lambda x, y: F.mse_loss(x, y)),
        "mse_each": ([n(3, 4), n(3, 4)], lambda x, y: F.mse_loss(x, y, reduction="none").mean(1)),
        "l1": ([n(3, 4), n(3, 4)], lambda x, y: F.l1_loss(x, y)),
        "l1_each": ([n(3, 4), n(3, 4)], lambda x, y: F.l1_loss(x, y, reduction="none").mean(1)),
        "huber": ([n(3, 4), n(3, 4)], lambda x, y: F.huber_loss(x, y, delta=0.8)),
        "huber_each": (
            [n(3, 4), n(3, 4)],
            lambda x, y: F.huber_loss(x, y, reduction="none", delta=0.8).mean(1),
        ),
        "bce_with_logits": (
            [n(3, 4), n(3, 4).softmax(1)],
            lambda x, y: F.binary_cross_entropy_with_logits(x, y),
        ),
        "bce_with_logits_each": (
            [n(3, 4), n(3, 4).softmax(1)],
            lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none").mean(1),
        ),
        "kl_div": (
            [n(3, 4), n(3, 4).softmax(1)],
            lambda x, y: F.kl_div(x, y, reduction="batchmean"),
        ),
        "kl_div_each": (
            [n(3, 4), n(3, 4).softmax(1)],
            lambda x, y: F.kl_div(x, y, reduction="none").sum(1),
        ),
        "kink_detach": ([n(3, 4)], lambda x: x * x.detach()),
        "kink_relu_abs": (
            [exactly(-1, 0, 1, 1)],
            lambda x: x.relu() + x.abs() + F.leaky_relu(x, 0.3),
        ),
        "kink_clamp": ([exactly(-1, 0, 1, 1)], lambda x: x.clamp(0, 1)),
        "kink_ties": (
            [exactly(-1, 0, 1, 1), exactly(0, 0, 1, 2)],
            lambda x, y: x.maximum(y) + x.amax(),
        ),
        "kink_pow": ([exactly(0, 0, 2), exactly(0, 2, 0)], lambda x, y: x**y),
        "kink_norm": ([exactly(0, 0)], lambda x: x.norm()),
        "kink_pool_ties": ([torch.ones(1, 1, 2, 4)], lambda x: F.max_pool2d(x, 2)),
        "kink_large": ([exactly(-800, 800)], lambda x: F.softplus(x) + F.elu(x) + x.log_softmax(0)),
    } | transformer_rows()


def transformer_rows():
    attend = F.scaled_dot_product_attention

    def rotate(x, cosines, sines):
        turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cosines, sines)
        return torch.cat([turned.real, turned.imag], -1)

    def head(x, weight, bias, labels, ignored):
        logits = F.linear(x, weight, bias).movedim(-1, 1)
        return F.cross_entropy(logits, labels, ignore_index=ignored, reduction="none")

    return {
        "attend": ([n(2, 2, 3, 2), n(2, 2, 4, 2), n(2, 2, 4, 3)], attend),
        "attend_grouped_causal": (
            [n(4, 3, 2), n(2, 4, 2), n(2, 4, 2)],
            lambda x, y, z: attend(x, y, z, is_causal=True, scale=0.8, enable_gqa=True),
        ),
        "attend_learned_mask": (
            [n(2, 3, 2), n(2, 4, 2), n(3, 4)],
            lambda x, y, z: attend(x, y, y, z),
        ),
        "attend_bool_mask": (
            [n(2, 3, 2), n(2, 3, 2), torch.ones(3, 3).tril() == torch.arange(3).sign()[:, None]],
            lambda x, y, z: attend(x, y, y, ~z),
        ),
        "layer_norm": ([n(2, 3, 4), n(4), n(4)], lambda x, y, z: F.layer_norm(x, (4,), y, z)),
        "layer_norm_plain": ([n(3, 4)], lambda x: F.layer_norm(x, (4,), eps=0.1)),
        "rms_norm": ([n(2, 3, 4), n(4)], lambda x, y: F.rms_norm(x, (4,), y, 1e-5)),
        "gelu_tanh": ([2 * n(3, 4)], lambda x: F.gelu(x, approximate="tanh")),
        "rotary": ([n(2, 3, 4), n(3, 2), n(3, 2)], rotate),
        "linear_cross_entropy_each": (
            [n(2, 3, 4), n(5, 4), torch.tensor([[0, 1, 4], [2, 2, 1]])],
            lambda x, y, z: head(x, y, None, z, 1),
        ),
        "linear_cross_entropy_bias": (
            [n(3, 4), n(5, 4), torch.tensor([3, -100, 0])],
            lambda x, y, z: head(x, y, y[:, 0], z, -100),
        ),
    }


def far_from_singular(*shape):
    """Matrices whose largest elements lie off the diagonal, so that a solver must pivot."""
    return 0.5 * n(shape) + 3 * torch.eye(shape[-1]).roll(1, 0)


def times_places(values, places):
    return values * (places + 1)


def further_op_rows():
    """More of those rows: orders, linear systems, windows, samples and ignored labels."""
    return {
        "rsqrt": ([positive(3, 4)], lambda x: x.rsqrt()),
        "erf": ([n(3, 4)], lambda x: x.erf()),
        "floor": ([2 * n(3, 4)], lambda x: x * x.floor()),
        "std_over": ([n(2, 3, 4)], lambda x: x.std((0, 2))),
        "min": ([n(3, 4)], lambda x: x.min()),
        "min_over": ([n(2, 3, 4)], lambda x: x.amin(1, True)),
        "argmin": ([n(2, 3, 4)], lambda x: x.argmin(1)),
        "sort": ([n(2, 5, 3)], lambda x: times_places(*x.sort(1))),
        "topk": ([n(2, 7)], lambda x: times_places(*x.topk(3))),
        "split": ([n(2, 5)], lambda x: torch.mul(*x.split([1, 0, 4], 1)[::2])),
        "pad_reflect": ([n(2, 4, 3)], lambda x: F.pad(x, (0, 0, 3, 1), "reflect")),
        "tril": ([n(2, 4, 3)], lambda x: x.tril(-1)),
        "triu": ([n(3, 4)], lambda x: x.triu(1)),
        "eye": ([n(3, 3)], lambda x: x * torch.eye(3)),
        "solve": (
            [far_from_singular(2, 1, 4, 4), n(3, 4, 2)],
            lambda x, y: torch.linalg.solve(x, y),
        ),
        "solve_vectors": (
            [n(2, 3), far_from_singular(2, 3, 3)],
            lambda x, y: torch.linalg.solve(y, x),
        ),
        "conv1d": ([n(2, 4, 7), n(2, 2, 3), n(2)], lambda x, y, z: F.conv1d(x, y, z, 2, 2, 2, 2)),
        "conv_transpose1d": (
            [n(2, 2, 4), n(2, 3, 2)],
            lambda x, y: F.conv_transpose1d(x, y, None, 1, 0, 2, 1, 3),
        ),
        "conv_transpose2d": (
            [n(1, 4, 3, 2), n(4, 1, 3, 4), n(2)],
            lambda x, y, z: F.conv_transpose2d(x, y, z, 2, 1, (1, 0), 2),
        ),
        "max_pool1d": ([n(2, 2, 7)], lambda x: F.max_pool1d(x, 3, 2, 1)),
        "avg_pool1d": ([n(2, 2, 7)], lambda x: F.avg_pool1d(x, 2)),
        "max_pool_ceil": (
            [n(1, 2, 5, 6)],
            lambda x: F.max_pool2d(x, (2, 3), None, 1, ceil_mode=True),
        ),
        "avg_pool_ceil": ([n(1, 2, 5, 6)], lambda x: F.avg_pool2d(x, 3, 2, 1, True)),
        "avg_pool_skip_pad": ([n(1, 2, 5, 6)], lambda x: F.avg_pool2d(x, 3, 2, 1, True, False)),
        "adaptive_max_pool": ([n(1, 2, 5, 7)], lambda x: F.adaptive_max_pool2d(x, (3, 4))),
        "adaptive_avg_pool": ([n(1, 2, 3, 8)], lambda x: F.adaptive_avg_pool2d(x, (5, 3))),
        "adaptive_pool1d": ([n(2, 2, 6)], lambda x: F.adaptive_avg_pool1d(x, 2)),
        "resize": ([n(1, 2, 3, 5)], lambda x: F.interpolate(x, (7, 3))),
        "resize_bilinear": ([n(1, 2, 3, 5)], lambda x: F.interpolate(x, (7, 3), mode="bilinear")),
        "resize_corners": (
            [n(2, 2, 4)],
            lambda x: F.interpolate(x, 6, mode="linear", align_corners=True),
        ),
        "upsample": ([n(1, 2, 3, 4)], lambda x: F.interpolate(x, None, 1.7, "bilinear")),
        "grid_sample": (
            [n(2, 2, 3, 4), 0.8 * n(2, 2, 3, 2)],
            lambda x, y: F.grid_sample(x, y, align_corners=False),
        ),
        "grid_border": (
            [n(1, 3, 3, 2), n(1, 2, 3, 4)],
            lambda x, y: F.grid_sample(y, x, "bilinear", "border", True),
        ),
        "grid_reflection": (
            [3 * n(1, 3, 3, 2), n(1, 5, 3, 4)],
            lambda x, y: F.grid_sample(y, x, "bilinear", "reflection", False),
        ),
        "grid_nearest": (
            [n(1, 2, 3, 4), 0.8 * n(1, 3, 3, 2)],
            lambda x, y: F.grid_sample(x, y, "nearest", align_corners=False),
        ),
        "affine_grid": (
            [n(2, 2, 3), n(2, 2, 3)],
            lambda x, y: (
                F.affine_grid(x, [2, 1, 3, 4], False) + F.affine_grid(y, [2, 1, 3, 4], True)
            ),
        ),
        "cross_entropy_tokens": (
            [n(2, 3, 4), torch.tensor([[1, -100, 3], [0, 2, -100]])],
            lambda x, y: F.cross_entropy(x.mT, y, reduction="none"),
        ),
        "cross_entropy_ignoring": (
            [n(2, 3, 4), torch.tensor([[1, 0, 3], [0, 2, 2]]), positive(4)],
            lambda x, y, z: F.cross_entropy(
                x.mT, y, z.detach(), ignore_index=0, label_smoothing=0.2
            ),
        ),
        "cross_entropy_soft_tokens": (
            [n(2, 3, 4), n(2, 3, 4).softmax(2)],
            lambda x, y: F.cross_entropy(x.mT, y.mT),
        ),
        "kink_min_ties": (
            [exactly(1, -1, 1, -1)],
            lambda x: x.amin() + x.sort(descending=True, stable=True)[0],
        ),
        "kink_std": ([exactly(2, 2, 2)], lambda x: x.std()),
        "kink_grid_border": (
            [exactly(-1, -1, 1, 1, 0, 0), n(1, 2, 3, 3)],
            lambda x, y: F.grid_sample(y, x.view(1, 1, -1, 2), "bilinear", "border", True),
        ),
        "group_norm": ([n(1, 4, 4, 4), n(4), n(4)], lambda x, y, z: F.group_norm(x, 2, y, z)),
        "group_norm_plain": ([n(3, 4)], lambda x: F.group_norm(x, 1, eps=0.1)),
    }


def op_answers(rows):
    for name, (inputs, f) in rows().items():
        out = f(*(x.requires_grad_(x.is_floating_point()) for x in inputs))
        yield from ((f"op/{name}/in{i}", x) for i, x in enumerate(inputs))
        yield f"op/{name}/out", out
        if out.requires_grad:
            seed = n(out.shape)
            out.backward(seed)
            yield f"op/{name}/seed", seed
            yield from (
                (f"op/{name}/grad{i}", x.grad) for i, x in enumerate(inputs) if x.grad is not None
            )


def packed(module, x, *rest):
    """The outputs of sequences of these lengths, and then the final states, in one vector."""
    *start, lengths = rest
    sequences = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    is_lstm = len(start) == 2
    out, last = module(sequences, tuple(start) if is_lstm else start[0])
    out = nn.utils.rnn.pad_packed_sequence(out, True, total_length=x.shape[1])[0]
    return torch.cat([t.flatten() for t in (out, *(last if is_lstm else [last]))])


def layer_answers():
    hidden = torch.ones(4, 4).triu(1) > 0
    deep = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    rows = {
        "lstm": (
            nn.LSTM(3, 2, **deep),
            [n(2, 4, 3), n(4, 2, 2), n(4, 2, 2)],
            lambda m, x, h, c: m(x, (h, c))[0],
        ),
        "gru": (
            nn.GRU(3, 2, bias=False, **deep),
            [n(2, 4, 3), n(4, 2, 2)],
            lambda m, x, h: m(x, h)[0],
        ),
        "lstm_cell": (
            nn.LSTMCell(3, 2),
            [n(4, 3), n(2, 4, 2)],
            lambda m, x, s: torch.stack(m(x, tuple(s))),
        ),
        "gru_cell": (nn.GRUCell(3, 2), [n(4, 3)], None),
        "attention": (
            nn.MultiheadAttention(4, 2, batch_first=True),
            [n(2, 3, 4), n(2, 5, 4), n(2, 5, 4), n(3, 5)],
            lambda m, q, k, v, mask: m(q, k, v, attn_mask=mask)[0],
        ),
        "transformer": (
            nn.TransformerEncoderLayer(4, 2, 5, 0.0, batch_first=True, norm_first=True),
            [n(2, 4, 4)],
            lambda m, x: m(x, hidden),
        ),
        "instance_norm": (nn.InstanceNorm2d(3, affine=True), [n(2, 3, 2, 3)], None),
        "group_norm": (nn.GroupNorm(2, 4, 1e-3, affine=False), [n(2, 4, 3)], None),
        "batch_norm": (nn.BatchNorm1d(3, momentum=0.3), [n(2, 3, 4)], None),
        "conv": (nn.Conv2d(2, 3, (3, 1), (1, 2), (1, 0)), [n(1, 2, 4, 5)], None),
        "conv1d": (nn.Conv1d(2, 3, 3, 2, 2, padding_mode="reflect"), [n(2, 2, 5)], None),
        "conv_transpose1d": (nn.ConvTranspose1d(2, 3, 3, 2, 1, 1), [n(1, 2, 3)], None),
        "conv_transpose2d": (nn.ConvTranspose2d(4, 2, 2, 2, groups=2), [n(1, 4, 2, 2)], None),
        "sequence_pools": (
            nn.Sequential(
                nn.MaxPool1d(2, ceil_mode=True), nn.AvgPool1d(2, 1), nn.AdaptiveMaxPool1d(2)
            ),
            [n(1, 2, 11)],
            None,
        ),
        "resizing": (
            nn.Sequential(
                nn.ReflectionPad2d(1),
                nn.Upsample(None, 2, "bilinear"),
                nn.AdaptiveAvgPool2d((3, 2)),
            ),
            [n(1, 2, 2, 3)],
            None,
        ),
        "lstm_lengths": (
            nn.LSTM(3, 2, **deep),
            [n(3, 4, 3), n(4, 3, 2), n(4, 3, 2), torch.tensor([1, 4, 2])],
            packed,
        ),
        "gru_lengths": (
            nn.GRU(3, 2, bias=False, **deep),
            [n(2, 4, 3), n(4, 2, 2), torch.tensor([3, 2])],
            packed,
        ),
    }
    for name, (module, inputs, call) in rows.items():
        for parameter in module.parameters():
            parameter.data += 0.2 * n(parameter.shape)
        yield from ((f"layer/{name}/before/{k}", v.clone()) for k, v in module.state_dict().items())
        yield from ((f"layer/{name}/in{i}", x) for i, x in enumerate(inputs))
        yield f"layer/{name}/out", call(module, *inputs) if call else module(*inputs)
        yield from ((f"layer/{name}/after/{k}", v) for k, v in module.state_dict().items())


def optimizer_answers():
    """Twelve steps from (0.5, -1, 2, 0) on the sum of sin(3 w) + w^2, at a rate of 0.1."""
    decoupled = {"weight_decay": 0.2, "decoupled_weight_decay": True}
    names = "SGD Adam AdamW Adamax NAdam RAdam Adagrad Adadelta RMSprop ASGD Rprop"
    rows = {name.lower(): (getattr(optim, name), {}) for name in names.split()} | {
        "amsgrad": (optim.Adam, {"amsgrad": True}),
        "sgd maximize=1 momentum=0.5 nesterov=1": (
            optim.SGD,
            {"maximize": True, "momentum": 0.5, "nesterov": True},
        ),
        "adam maximize=1 weight_decay=0.2": (optim.Adam, {"maximize": True, "weight_decay": 0.2}),
        "nadam weight_decay=0.2 decoupled_weight_decay=1": (optim.NAdam, decoupled),
        "radam weight_decay=0.2 decoupled_weight_decay=1": (optim.RAdam, decoupled),
        "adagrad initial_accumulator_value=2": (optim.Adagrad, {"initial_accumulator_value": 2}),
        "rmsprop momentum=0.5 centered=1": (optim.RMSprop, {"momentum": 0.5, "centered": True}),
        "asgd t0=3": (optim.ASGD, {"t0": 3}),
        "rprop step_min=0.05 step_max=0.11": (optim.Rprop, {"step_sizes": (0.05, 0.11)}),
    }
    for name, (kind, settings) in rows.items():
        w = exactly(0.5, -1, 2, 0).requires_grad_()
        optimizer = kind([w], lr=0.1, **settings)
        for _ in range(12):
            optimizer.zero_grad()
            ((3 * w).sin() + w * w).sum().backward()
            optimizer.step()
        yield f"optimizer/{name}/w", w
        yield from ((f"optimizer/{name}/w.{k}", v) for k, v in optimizer.state[w].items())


def reweighting_answers():
    """An encoder and a coefficient vector weight each example's loss, for one step."""
    encoder = nn.Sequential(nn.Conv2d(2, 3, 3, 1, 1), nn.ReLU(), Residual(3, 4, 2), MeanOver(2, 3))
    model = nn.Sequential(*copy.deepcopy(encoder), nn.Linear(4, 3))
    for parameter in model.parameters():
        parameter.data += 0.2 * n(parameter.shape)
    x, y, x_val, y_val, coefficients = (
        n(6, 2, 6, 6),
        index(3, 6),
        n(5, 2, 6, 6),
        index(3, 5),
        n(4).requires_grad_(),
    )
    for name, module in (("encoder", encoder), ("model", model)):
        yield from (
            (f"reweighting/m1/{name}/{k}", v.clone()) for k, v in module.state_dict().items()
        )
    yield from (
        (f"reweighting/m1/in{i}", v) for i, v in enumerate((x, y, x_val, y_val, coefficients))
    )
    with higher.innerloop_ctx(model, optim.SGD(model.parameters(), 0.5)) as (fmodel, step):
        weights = (encoder(x) @ coefficients).sigmoid()
        step.step((weights * F.cross_entropy(fmodel(x), y, reduction="none")).mean())
        F.cross_entropy(fmodel(x_val), y_val).backward()
    yield "reweighting/m1/coefficients_grad", coefficients.grad
    yield from ((f"reweighting/m1/encoder_grad/{k}", v.grad) for k, v in encoder.named_parameters())


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    answers = {}
    of_ops = [partial(op_answers, rows) for rows in (op_rows, further_op_rows)]
    for group in (*of_ops, layer_answers, optimizer_answers, reweighting_answers):
        torch.manual_seed(0)
        answers |= {
            name: x.detach().clone(memory_format=torch.contiguous_format) for name, x in group()
        }
    save_file(answers, sys.argv[1])
