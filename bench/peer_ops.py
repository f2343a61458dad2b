"""Times PyTorch's ops in turn with loft's, which ops.c times in the same way."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

ROUNDS = 3
SECONDS = 0.02  # for each timing

x, y, p = torch.randn(512, 512), torch.randn(512, 512), 0.5 + 1.5 * torch.rand(512, 512)
r, c, m = torch.randn(512), torch.randn(512, 1), x < y
a, b = torch.randn(64, 64), torch.randn(64, 64)
i, k = torch.randint(512, (512, 512)), torch.randint(512, (512,))
v = torch.randn(16, 16, 32, 32).to(memory_format=torch.channels_last)
w = torch.randn(16, 16, 3, 3).to(memory_format=torch.channels_last)
g = 2 * torch.rand(128, 32, 32, 2) - 1

OPS: dict[str, Callable[[], Any]] = {
    "add": lambda: torch.add(x, y),
    "sub": lambda: torch.sub(x, y),
    "mul": lambda: torch.mul(x, y),
    "div": lambda: torch.div(x, y),
    "minimum": lambda: torch.minimum(x, y),
    "maximum": lambda: torch.maximum(x, y),
    "add_row": lambda: x + r,
    "mul_column": lambda: x * c,
    "pow": lambda: torch.pow(p, y),
    "mul_scalar": lambda: x * 1.7,
    "div_scalar": lambda: x / 1.7,
    "pow_2": lambda: x**2,
    "pow_3": lambda: x**3,
    "pow_-1": lambda: x**-1,
    "pow_-0.5": lambda: p**-0.5,
    "pow_1.7": lambda: p**1.7,
    "neg": lambda: torch.neg(x),
    "square": lambda: torch.square(x),
    "exp": lambda: torch.exp(x),
    "sin": lambda: torch.sin(x),
    "cos": lambda: torch.cos(x),
    "abs": lambda: torch.abs(x),
    "sign": lambda: torch.sign(x),
    "relu": lambda: torch.relu(x),
    "sigmoid": lambda: torch.sigmoid(x),
    "tanh": lambda: torch.tanh(x),
    "sqrt": lambda: torch.sqrt(p),
    "log": lambda: torch.log(p),
    "log1p": lambda: torch.log1p(p),
    "clamp": lambda: x.clamp(-0.5, 1),
    "leaky_relu": lambda: F.leaky_relu(x, 0.2),
    "elu": lambda: F.elu(x),
    "gelu": lambda: F.gelu(x),
    "silu": lambda: F.silu(x),
    "softplus": lambda: F.softplus(x),
    "equal": lambda: x == y,
    "less": lambda: x < y,
    "isfinite": lambda: x.isfinite(),
    "where": lambda: torch.where(m, x, y),
    "to_float64": lambda: x.double(),
    "to_int64": lambda: x.long(),
    "from_int64": lambda: i.float(),
    "from_bool": lambda: m.float(),
    "add_int64": lambda: i + i,
    "equal_int64": lambda: i == k,
    "sum_int64": lambda: i.sum(),
    "and_bool": lambda: m & m,
    "sum": lambda: x.sum(),
    "max": lambda: x.amax(),
    "norm": lambda: x.norm(),
    "mean_0": lambda: x.mean(0),
    "var_0": lambda: x.var(0),
    "max_0": lambda: x.amax(0),
    "argmax_0": lambda: x.argmax(0),
    "cumsum_0": lambda: x.cumsum(0),
    "softmax_0": lambda: x.softmax(0),
    "flip_0": lambda: x.flip(0),
    "gather_0": lambda: x.gather(0, i),
    "scatter_add_0": lambda: x.scatter_add(0, i, y),
    "index_select_0": lambda: x.index_select(0, k),
    "mean_1": lambda: x.mean(1),
    "var_1": lambda: x.var(1),
    "max_1": lambda: x.amax(1),
    "argmax_1": lambda: x.argmax(1),
    "cumsum_1": lambda: x.cumsum(1),
    "softmax_1": lambda: x.softmax(1),
    "flip_1": lambda: x.flip(1),
    "gather_1": lambda: x.gather(1, i),
    "scatter_add_1": lambda: x.scatter_add(1, i, y),
    "index_select_1": lambda: x.index_select(1, k),
    "softmax_of_8": lambda: x.view(-1, 8).softmax(1),
    "log_softmax": lambda: x.log_softmax(1),
    "logsumexp": lambda: x.logsumexp(1),
    "cross_entropy": lambda: F.cross_entropy(x, k),
    "mse": lambda: F.mse_loss(x, y),
    "one_hot": lambda: F.one_hot(k, 512).float(),
    "transposed_copy": lambda: x.T.reshape(-1),
    "concat": lambda: torch.cat([x, y], 1),
    "pad": lambda: F.pad(x, (2, 2)),
    "matmul": lambda: x @ y,
    "linear": lambda: F.linear(x, y, r),
    "cosine_similarity": lambda: F.cosine_similarity(x, y, 1),
    "cdist": lambda: torch.cdist(a, b),
    "conv2d": lambda: F.conv2d(v, w),
    "max_pool2d": lambda: F.max_pool2d(v, 2),
    "avg_pool2d": lambda: F.avg_pool2d(v, 2),
    "batch_norm": lambda: F.batch_norm(v, None, None, training=True),
    "batch_norm_of_1": lambda: F.batch_norm(x.view(256, 1, 32, 32), None, None, training=True),
    "uniform": lambda: torch.rand(512, 512),
    "normal": lambda: torch.randn(512, 512),
    "categorical": lambda: torch.multinomial(x.softmax(1), 1),
    "rsqrt": lambda: p.rsqrt(),
    "erf": lambda: x.erf(),
    "floor": lambda: x.floor(),
    "std_1": lambda: x.std(1),
    "min_0": lambda: x.amin(0),
    "min_1": lambda: x.amin(1),
    "argmin_1": lambda: x.argmin(1),
    "sort_1": lambda: x.sort(1)[0],
    "sort": lambda: x.flatten().sort()[0],
    "top_5": lambda: x.topk(5)[0],
    "top_50": lambda: x.topk(50)[0],
    "top_tenth": lambda: x.flatten().topk(26214)[0],
    "tril": lambda: x.tril(),
    "eye": lambda: torch.eye(512),
    "solve": lambda: torch.linalg.solve(x, y),
    "solve_vector": lambda: torch.linalg.solve(x, r),
    "solve_of_16": lambda: torch.linalg.solve(x.view(-1, 16, 16), y.view(-1, 16, 16)),
    "cross_entropy_ignoring": lambda: F.cross_entropy(x, k, ignore_index=0),
    "pad_reflect": lambda: F.pad(v, (1, 1, 1, 1), "reflect"),
    "conv1d": lambda: F.conv1d(v.flatten(2), w.flatten(2)),
    "conv_transpose2d": lambda: F.conv_transpose2d(v, w, stride=2),
    "max_pool1d": lambda: F.max_pool1d(v.flatten(2), 2),
    "max_pool1d_of_rows": lambda: F.max_pool1d(x.view(16, 32, 512), 2),
    "avg_pool_ceil": lambda: F.avg_pool2d(v, 3, ceil_mode=True),
    "adaptive_avg_pool": lambda: F.adaptive_avg_pool2d(v, 7),
    "adaptive_max_pool": lambda: F.adaptive_max_pool2d(v, 1),
    "nearest": lambda: F.interpolate(v, None, 2),
    "nearest_of_1": lambda: F.interpolate(x.view(256, 1, 32, 32), None, 2),
    "bilinear": lambda: F.interpolate(v, None, 2, "bilinear"),
    "bilinear_of_1": lambda: F.interpolate(x.view(256, 1, 32, 32), None, 2, "bilinear"),
    "grid_sample": lambda: F.grid_sample(v, g[:16], align_corners=False),
    "grid_sample_of_2": lambda: F.grid_sample(x.view(128, 2, 32, 32), g, align_corners=False),
}


def least_microseconds(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.thread_time()
        run()
        times.append(time.thread_time() - start)
    return 1e6 * min(times)


def time_op(name: str, letters: str) -> list[float]:
    """The forward, and the backward to the operands that `letters` names, if any."""
    times = [least_microseconds(OPS[name])]
    inputs = [globals()[letter].requires_grad_() for letter in letters]
    if inputs:
        output = OPS[name]()
        seed = torch.randn_like(output)
        times.append(least_microseconds(lambda: torch.autograd.grad(output, inputs, seed, True)))
    for operand in inputs:
        operand.requires_grad_(False)
    return times


def time_beside_loft(program: Path, names: list[str]) -> Iterator[tuple[str, Any, Any]]:
    """Each op's name, and the least microseconds of loft and of PyTorch."""
    if not set(names) <= set(OPS):
        sys.exit(f"the ops are {', '.join(OPS)}")
    torch.set_num_threads(1)
    torch.empty(1 << 22)  # after freeing this, malloc keeps smaller blocks, as in a long run
    for name in names or OPS:
        ours, theirs = [], []
        for _ in range(ROUNDS):
            row = json.loads(subprocess.check_output([program, name]))
            ours.append(row["us"])
            theirs.append(time_op(name, row["operands"]))
        yield name, [*map(min, zip(*ours))], [*map(min, zip(*theirs))]
