"""The workloads in JAX. Images are channels-last, which is XLA's fast layout on a CPU."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from problems import BATCHES, FREQUENCY, MOMENTUM, Peer, Problem


def from_pytorch(weight: Any) -> Any:
    return jnp.asarray(weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T)


def to_pytorch(weight: Any) -> Any:
    return np.asarray(weight.transpose(3, 2, 0, 1) if weight.ndim == 4 else weight.T)


def jax_net(problem: Problem) -> Any:
    """Returns (parameters, forward)."""
    w = problem.w
    rng = np.random.default_rng(0)

    def forward(take: Any, x: Any) -> Any:
        def dense(x: Any, n: int) -> Any:
            return x @ take((x.shape[-1], n)) + take((n,))

        def conv_norm(
            x: Any, n: int, size: int, stride: int, pad: int, bias: bool, axes: Any = (0, 1, 2)
        ) -> Any:
            x = lax.conv_general_dilated(
                x,
                take((size, size, x.shape[-1], n)),
                (stride, stride),
                [(pad, pad)] * 2,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
            x = x + take((n,)) if bias else x
            x = x - x.mean(axes, keepdims=True)
            x = x * lax.rsqrt((x * x).mean(axes, keepdims=True) + 1e-5)
            return x * take((n,)) + take((n,))

        def windows(x: Any) -> Any:
            n, h, v, c = x.shape
            return x[:, : h // 2 * 2, : v // 2 * 2].reshape(n, h // 2, 2, v // 2, 2, c)

        relu = jax.nn.relu
        if w.net == "sine":
            return dense(relu(dense(relu(dense(x, 40)), 40)), 1)
        if w.net == "mlp":
            return dense(jnp.tanh(dense(x, 128)), 10)
        if w.net == "siren":
            for _ in range(5):
                shift = take((128,))
                x = jnp.sin(FREQUENCY * (dense(x, 128) + shift))
            return dense(x, 1)
        if w.net == "resnet8":
            x = relu(conv_norm(x, 16, 3, 1, 1, False))
            for n, stride in ((16, 1), (32, 2), (64, 2)):
                body = conv_norm(relu(conv_norm(x, n, 3, stride, 1, False)), n, 3, 1, 1, False)
                x = relu(body + (x if stride == 1 else conv_norm(x, n, 1, stride, 0, False)))
            return dense(x.mean((1, 2)), w.outputs)
        if w.net == "strided4":
            for _ in range(4):
                x = relu(conv_norm(x, 64, 3, 2, 1, True))
            return dense(x.mean((1, 2)), w.outputs)
        if w.net == "convnet":
            for _ in range(3):
                x = windows(relu(conv_norm(x, 128, 3, 1, 1, True, (1, 2)))).mean((2, 4))
        else:
            depth, n, pad = (3, 64, 0) if w.net == "pooled3" else (4, 32, 1)
            for _ in range(depth):
                x = windows(relu(conv_norm(x, n, 3, 1, pad, True))).max((2, 4))
        return dense(jnp.moveaxis(x, -1, 1).reshape(len(x), -1), w.outputs)

    params: list[Any] = []

    def create(shape: tuple[int, ...]) -> Any:
        scale = 0.5 / np.sqrt(np.prod(shape[:-1])) if len(shape) > 1 else 0.01
        params.append((scale * rng.standard_normal(shape)).astype(problem.data[0].dtype))
        return params[-1]

    jax.eval_shape(
        lambda x: forward(create, x),
        jnp.zeros((2, *w.shape[1:], w.shape[0]), problem.data[0].dtype),
    )

    def apply(p: Any, x: Any) -> Any:
        rest = iter(p)
        return forward(lambda _: next(rest), x)

    return [*map(from_pytorch, problem.weights)] or [*map(jnp.asarray, params)], apply


def build_jax(problem: Problem, style: str) -> Peer:
    """`style` is how the tasks are run, or else distill's steps: by vmap, scan or a Python loop."""
    w = problem.w
    xs, ys, xq, yq = problem.data
    jax.config.update("jax_enable_x64", xs.dtype == np.float64)
    params, apply = jax_net(problem)
    drawn = [np.full(shape, 0.1, xs.dtype) for shape in ((100, 1), 100, (1, 100), 1)]
    weigher = [*map(from_pytorch, problem.weigher or drawn)]
    if len(w.shape) == 3:
        xs, xq = np.moveaxis(xs, 2, -1), np.moveaxis(xq, 2, -1)
    data = [jnp.asarray(a) for a in (xs, ys, xq, yq)]
    # A SIREN's layer has a shift, a weight and a bias.
    adapted = range(0, 15, 3) if w.net == "siren" else range(len(params))

    def each_loss(p: Any, x: Any, y: Any) -> Any:
        if w.is_regression:
            return (apply(p, x) - y) ** 2
        hot = jax.nn.one_hot(y, w.outputs, dtype=x.dtype)
        return -(jax.nn.log_softmax(apply(p, x)) * hot).sum(-1)

    def objective(p: Any, x: Any, y: Any) -> Any:
        return each_loss(p, x, y).mean()

    def descend(p: Any, g: Any, lr: Any) -> Any:
        return [a - lr * b for a, b in zip(p, g)]

    def task(p: Any, x: Any, y: Any, x2: Any, y2: Any) -> Any:
        def merged(fast: Any) -> Any:
            return [*(dict(enumerate(p)) | dict(zip(adapted, fast))).values()]

        def step(fast: Any, _: Any = None) -> Any:
            return descend(fast, jax.grad(lambda q: objective(merged(q), x, y))(fast), w.lr), None

        fast = [p[i] for i in adapted]
        if w.kind == "distill" and style == "scan":
            fast = lax.scan(step, fast, length=w.steps)[0]
        else:
            for _ in range(w.steps):
                fast = step(fast)[0]
        return objective(merged(fast), x2, y2)

    def add_task(total: Any, p: Any, one: Any) -> Any:
        return [a + b for a, b in zip(total, jax.grad(task)(p, *one))]

    def maml(p: Any, *data: Any) -> Any:
        if style == "vmap":
            return jax.grad(lambda p: jax.vmap(task, (None, 0, 0, 0, 0))(p, *data).sum())(p)
        zeros = [jnp.zeros_like(a) for a in p]
        return lax.scan(lambda total, one: (add_task(total, p, one), None), zeros, data)[0]

    def reweight(both: Any, xs: Any, ys: Any, xq: Any, yq: Any) -> Any:
        p, v = both

        def outer(v: Any) -> Any:
            def weighted(p: Any) -> Any:
                each = each_loss(p, xs[0], ys[0])
                hidden = jax.nn.relu(lax.stop_gradient(each)[:, None] @ v[0] + v[1])
                return (jax.nn.sigmoid(hidden @ v[2] + v[3])[:, 0] * each).mean()

            return objective(descend(p, jax.grad(weighted)(p), w.lr), xq[0], yq[0])

        return jax.grad(outer)(v)

    def unroll(p: Any, xs: Any, ys: Any, xq: Any, yq: Any) -> Any:
        def outer(lr: Any, p: Any) -> Any:
            def step(state: Any, s: Any) -> Any:
                p, m = state
                g = jax.grad(objective)(p, xs[s % BATCHES], ys[s % BATCHES])
                m = [MOMENTUM * a + b for a, b in zip(m, g)]
                return (descend(p, m, lr), m), None

            (p, _), _ = lax.scan(step, (p, [jnp.zeros_like(a) for a in p]), jnp.arange(w.steps))
            return objective(p, xq[0], yq[0])

        return jax.grad(outer, (0, 1))(jnp.asarray(w.lr, xs.dtype), p)

    def distill(p: Any, xs: Any, ys: Any, xq: Any, yq: Any) -> Any:
        return jax.grad(task, 1)(p, xs[0], ys[0], xq[0], yq[0])

    def arrays(gradient: Any) -> list[Any]:
        if w.kind == "distill":
            return [np.moveaxis(np.asarray(gradient), -1, 1)]
        return [*map(to_pytorch, jax.tree.leaves(gradient))]

    if w.kind == "maml" and style == "loop":
        tasks = [[a[t] for a in data] for t in range(w.tasks)]
        add, zeros = jax.jit(add_task), [jnp.zeros_like(a) for a in params]

        def loop() -> Any:
            total = zeros
            for one in tasks:
                total = add(total, params, one)
            return jax.block_until_ready(total)

        return Peer(loop, arrays)
    runs = {"maml": maml, "reweight": reweight, "unroll": unroll, "distill": distill}
    run, first = jax.jit(runs[w.kind]), (params, weigher) if w.kind == "reweight" else params
    return Peer(lambda: jax.block_until_ready(run(first, *data)), arrays)
