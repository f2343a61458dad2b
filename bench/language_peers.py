"""The workload `language` in higher and in JAX.

The weights come in GPT-2's order: the tables of tokens and of positions, twelve tensors for each
block, and the last norm's two. Matrices are [in, out].
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from problems import Peer, Problem

HEADS, BLOCK_TENSORS = 4, 12
BETA1, BETA2, EPS, EPS_ROOT, NORM_EPS = 0.9, 0.999, 1e-8, 1e-8, 1e-5


def blocks_of(weights: list[Any]) -> list[list[Any]]:
    return [weights[i : i + BLOCK_TENSORS] for i in range(2, len(weights) - 2, BLOCK_TENSORS)]


def adam(p: Any, m: Any, v: Any, g: Any, lr: float, step: int, sqrt: Callable[[Any], Any]) -> Any:
    m = BETA1 * m + (1 - BETA1) * g
    v = BETA2 * v + (1 - BETA2) * g * g
    root = sqrt(v / (1 - BETA2**step) + EPS_ROOT)
    return p - lr / (1 - BETA1**step) * m / (root + EPS), m, v


def torch_recompute() -> Any:
    import torch

    class Recompute(torch.autograd.Function):
        """Saves only its inputs. Its derivative is another such, so that holds at every order."""

        @staticmethod
        def forward(ctx: Any, f: Any, *inputs: Any) -> Any:
            ctx.f = f
            ctx.save_for_backward(*inputs)
            return f(*inputs)

        @staticmethod
        def backward(ctx: Any, *seeds: Any) -> Any:
            f, inputs = ctx.f, ctx.saved_tensors
            count = len(inputs)

            def pull_back(*args: Any) -> Any:
                graph = torch.is_grad_enabled()
                xs = args[:count] if graph else [a.detach().requires_grad_() for a in args[:count]]
                with torch.enable_grad():
                    return torch.autograd.grad(
                        f(*xs), xs, args[count:], create_graph=graph, materialize_grads=True
                    )

            return None, *Recompute.apply(pull_back, *inputs, *seeds)

    return Recompute.apply


def build_higher(problem: Problem, threads: int, nested: bool) -> Peer:
    import higher
    import torch
    import torch.nn.functional as F

    torch.set_num_threads(threads)
    w = problem.w
    xs, ys, xq, yq = map(torch.as_tensor, problem.data)
    weights = [*map(torch.as_tensor, problem.weights)]
    context, width = weights[1].shape
    mask = torch.full((context, context), -math.inf, dtype=weights[0].dtype).triu(1)
    call = torch_recompute() if nested else lambda f, *inputs: f(*inputs)

    def norm(x: Any, gain: Any, bias: Any) -> Any:
        return F.layer_norm(x, (width,), gain, bias, NORM_EPS)

    def block(x: Any, *p: Any) -> Any:
        h = F.linear(norm(x, p[0], p[1]), p[2].T, p[3])
        q, k, v = h.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        # By hand, because PyTorch's fused attention has no second derivative.
        h = (q / math.sqrt(q.shape[-1]) @ k.mT + mask).softmax(-1) @ v
        x = x + F.linear(h.transpose(1, 2).flatten(2), p[4].T, p[5])
        h = F.linear(norm(x, p[6], p[7]), p[8].T, p[9])
        return (x + F.linear(F.gelu(h), p[10].T, p[11]),)

    class Gpt(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            for i, value in enumerate(weights):
                self.register_parameter(f"p{i}", torch.nn.Parameter(value))

        def forward(self, tokens: Any, targets: Any) -> Any:
            """The mean loss of each sequence."""

            def head(x: Any, table: Any, gain: Any, bias: Any) -> Any:
                logits = F.linear(norm(x, gain, bias), table).flatten(0, 1)
                each = F.cross_entropy(logits, targets.flatten(), reduction="none")
                return (each.view(len(tokens), -1).mean(1),)

            p = [getattr(self, f"p{i}") for i in range(len(weights))]
            x = F.embedding(tokens, p[0]) + p[1]
            for own in blocks_of(p):
                x = call(block, x, *own)[0]
            return call(head, x, p[0], p[-2], p[-1])[0]

    class SmoothAdam(higher.optim.DifferentiableOptimizer):
        """higher's own Adam has no eps_root."""

        def _update(self, grouped_grads: Any, **_: Any) -> None:
            params = self.param_groups[0]["params"]
            for i, g in enumerate(grouped_grads[0]):
                s = self.state[0][i]
                s["step"] = s.get("step", 0) + 1
                params[i], s["m"], s["v"] = adam(
                    params[i], s.get("m", 0), s.get("v", 0), g, w.lr, s["step"], torch.sqrt
                )

    higher.register_optim(torch.optim.Adam, SmoothAdam)
    net = Gpt()
    optimizer = torch.optim.Adam(net.parameters(), w.lr)

    def run() -> Any:
        shares = torch.ones(xs.shape[:2], dtype=mask.dtype, requires_grad=True)
        with higher.innerloop_ctx(net, optimizer) as (fnet, fopt):
            for step in range(len(xs)):
                fopt.step((shares[step] * fnet(xs[step], ys[step])).mean())
            return torch.autograd.grad(fnet(xq[0], yq[0]).mean(), shares)[0]

    return Peer(run, lambda gradient: [gradient.numpy()])


def build_jax(problem: Problem, mode: str) -> Peer:
    """plain stores everything. remat checkpoints each block and each step. mixflow checkpoints each
    block, and takes the inner gradient's derivative by forward over reverse (Kemaev et al. 2025)."""
    import jax
    import jax.numpy as jnp
    from jax import lax

    weights, lr = problem.weights, problem.w.lr
    dtype = weights[0].dtype
    jax.config.update("jax_enable_x64", dtype == np.float64)
    context, width = weights[1].shape
    remat = (lambda f, **_: f) if mode == "plain" else jax.checkpoint

    def norm(x: Any, gain: Any, bias: Any) -> Any:
        x = x - x.mean(-1, keepdims=True)
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + NORM_EPS) * gain + bias

    @remat
    def block(x: Any, p: Any) -> Any:
        h = norm(x, p[0], p[1]) @ p[2] + p[3]
        q, k, v = h.reshape(-1, context, 3, HEADS, width // HEADS).transpose(2, 0, 3, 1, 4)
        mask = jnp.triu(jnp.full((context, context), -jnp.inf, dtype), 1)
        h = jax.nn.softmax(q / math.sqrt(q.shape[-1]) @ k.mT + mask) @ v
        x = x + h.transpose(0, 2, 1, 3).reshape(x.shape) @ p[4] + p[5]
        h = jax.nn.gelu(norm(x, p[6], p[7]) @ p[8] + p[9], approximate=False)
        return x + h @ p[10] + p[11]

    def each_loss(p: Any, text: Any) -> Any:
        (table, positions, gain, bias), blocks = p
        tokens, targets = text
        x = (table[tokens] + positions).reshape(-1, width)
        if mode == "plain":
            for own in blocks:
                x = block(x, own)
        else:  # a loop keeps XLA from overlapping the blocks' buffers
            x = lax.scan(lambda x, own: (block(x, own), None), x, blocks)[0]
        scores = jax.nn.log_softmax(norm(x, gain, bias) @ table.T)
        return -jnp.take_along_axis(scores, targets.reshape(-1, 1), 1).reshape(-1, context).mean(1)

    def loss(p: Any, shares: Any, text: Any) -> Any:
        return (shares * each_loss(p, text)).mean()

    def pull_back(saved: Any, direction: Any) -> Any:
        (p, shares, text), direction = lax.optimization_barrier((saved, direction))
        both = jax.grad(loss, (0, 1))
        return *jax.jvp(lambda p: both(p, shares, text), (p,), (direction,))[1], None

    gradient = jax.grad(loss)
    if mode == "mixflow":
        gradient = jax.custom_vjp(lambda *args: jax.grad(loss)(*args))
        gradient.defvjp(lambda *args: (jax.grad(loss)(*args), args), pull_back)

    def update(state: Any, g: Any, index: int) -> Any:
        new = jax.tree.map(lambda p, m, v, g: adam(p, m, v, g, lr, index + 1, jnp.sqrt), *state, g)
        return jax.tree.transpose(jax.tree.structure(g), jax.tree.structure((0, 0, 0)), new)

    def step(state: Any, shares: Any, text: Any, index: int) -> Any:
        rule = remat(update, static_argnums=2) if mode == "mixflow" else update
        return rule(state, gradient(state[0], shares, text), index)

    def outer(shares: Any, p: Any, xs: Any, ys: Any, xq: Any, yq: Any) -> Any:
        zeros = jax.tree.map(jnp.zeros_like, p)
        state = (p, zeros, zeros)
        take = remat(step, static_argnums=3) if mode == "remat" else step
        for s in range(len(xs)):
            state = take(state, shares[s], (xs[s], ys[s]), s)
        return each_loss(state[0], (xq[0], yq[0])).mean()

    blocks = blocks_of(weights)
    stacked = blocks if mode == "plain" else [np.stack(same) for same in zip(*blocks)]
    shares = np.ones(problem.data[0].shape[:2], dtype)
    args = jax.device_put((shares, (weights[:2] + weights[-2:], stacked), *problem.data))
    compiled = jax.jit(jax.grad(outer)).lower(*args).compile()
    return Peer(lambda: jax.block_until_ready(compiled(*args)), lambda g: [np.asarray(g)])


def build(name: str, problem: Problem, threads: int) -> Peer:
    if name.startswith("jax-"):
        return build_jax(problem, name.removeprefix("jax-"))
    return build_higher(problem, threads, nested=name == "higher-nested")
