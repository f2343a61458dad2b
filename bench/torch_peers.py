"""The workloads in PyTorch: with higher, with torch.func, and compiled."""

from typing import Any

import torch
import torch.nn.functional as F
from problems import BATCHES, FREQUENCY, MOMENTUM, Peer, Problem, Workload
from torch import nn
from torch.func import functional_call, grad, vmap


class SineLayer(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(128))
        self.linear = nn.Linear(features, 128)

    def forward(self, x: Any) -> Any:
        return torch.sin(FREQUENCY * (self.linear(x) + self.shift))


def torch_net(w: Workload) -> Any:
    def norm(c: int) -> Any:
        return nn.BatchNorm2d(c, track_running_stats=False)

    def block(cin: int, cout: int, stride: int, pad: int, pool: int) -> Any:
        layers = [nn.Conv2d(cin, cout, 3, stride, pad), norm(cout), nn.ReLU()]
        return layers + [nn.MaxPool2d(2)] * pool

    class Residual(nn.Module):
        def __init__(self, cin: int, cout: int, stride: int) -> None:
            super().__init__()
            self.body = nn.Sequential(
                nn.Conv2d(cin, cout, 3, stride, 1, bias=False),
                norm(cout),
                nn.ReLU(),
                nn.Conv2d(cout, cout, 3, 1, 1, bias=False),
                norm(cout),
            )
            self.skip = (
                nn.Identity()
                if stride == 1
                else nn.Sequential(nn.Conv2d(cin, cout, 1, stride, bias=False), norm(cout))
            )

        def forward(self, x: Any) -> Any:
            return (self.body(x) + self.skip(x)).relu()

    def head(features: int) -> Any:
        return [nn.Flatten(), nn.Linear(features, w.outputs)]

    def stack(channels: list[int], *how: int) -> Any:
        return [m for a, b in zip(channels, channels[1:]) for m in block(a, b, *how)]

    def averaging_block(cin: int) -> Any:
        instance_norm = nn.GroupNorm(128, 128)
        return [nn.Conv2d(cin, 128, 3, 1, 1), instance_norm, nn.ReLU(), nn.AvgPool2d(2)]

    average = nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(
        *{
            "sine": lambda: [
                nn.Linear(1, 40),
                nn.ReLU(),
                nn.Linear(40, 40),
                nn.ReLU(),
                nn.Linear(40, 1),
            ],
            "mlp": lambda: [nn.Linear(784, 128), nn.Tanh(), nn.Linear(128, 10)],
            "siren": lambda: [*map(SineLayer, (2, 128, 128, 128, 128)), nn.Linear(128, 1)],
            "convnet": lambda: [m for c in (3, 128, 128) for m in averaging_block(c)] + head(2048),
            "strided4": lambda: stack([1, 64, 64, 64, 64], 2, 1, 0) + [average] + head(64),
            "pooled3": lambda: stack([1, 64, 64, 64], 1, 0, 1) + head(64),
            "pooled4": lambda: stack([3, 32, 32, 32, 32], 1, 1, 1) + head(800),
            "resnet8": lambda: (
                [
                    nn.Conv2d(1, 16, 3, 1, 1, bias=False),
                    norm(16),
                    nn.ReLU(),
                    Residual(16, 16, 1),
                    Residual(16, 32, 2),
                    Residual(32, 64, 2),
                    average,
                ]
                + head(64)
            ),
        }[w.net]()
    )


def torch_setup(problem: Problem, threads: int) -> Any:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    data = [torch.as_tensor(a) for a in problem.data]
    net = torch_net(problem.w)
    weigher = nn.Sequential(nn.Linear(1, 100), nn.ReLU(), nn.Linear(100, 1), nn.Sigmoid())
    for module, values in ((net, problem.weights), (weigher, problem.weigher)):
        module.to(data[0].dtype)
        for parameter, value in zip(module.parameters(), values):
            parameter.data.copy_(torch.as_tensor(value))
    return net, weigher, F.mse_loss if problem.w.is_regression else F.cross_entropy, data


def adapts(w: Workload, name: str) -> bool:
    return w.net != "siren" or name.endswith("shift")


def arrays(gradient: Any) -> list[Any]:
    return [g.detach().cpu().numpy() for g in torch.utils._pytree.tree_leaves(gradient)]


def build_higher(problem: Problem, threads: int, higher: Any, channels_last: bool) -> Peer:
    """`higher` is that module, or loft.higher."""
    w = problem.w
    net, weigher, loss, (xs, ys, xq, yq) = torch_setup(problem, threads)
    if channels_last:
        net = net.to(memory_format=torch.channels_last)
    adapted = [p for name, p in net.named_parameters() if adapts(w, name)]
    opt = torch.optim.SGD(adapted, lr=w.lr, momentum=MOMENTUM * (w.kind == "unroll"))
    lr = torch.tensor(w.lr, dtype=xs.dtype, requires_grad=True)

    def maml() -> Any:
        net.zero_grad()
        for t in range(w.tasks):
            with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, fopt):
                for _ in range(w.steps):
                    fopt.step(loss(fnet(xs[t]), ys[t]))
                loss(fnet(xq[t]), yq[t]).backward()
        return [p.grad for p in net.parameters()]

    def reweight() -> Any:
        with higher.innerloop_ctx(net, opt) as (fnet, fopt):
            each = loss(fnet(xs[0]), ys[0], reduction="none")
            fopt.step((weigher(each.detach()[:, None])[:, 0] * each).mean())
            return torch.autograd.grad(loss(fnet(xq[0]), yq[0]), list(weigher.parameters()))

    def unroll() -> Any:
        with higher.innerloop_ctx(net, opt, copy_initial_weights=False, override={"lr": [lr]}) as (
            fnet,
            fopt,
        ):
            for s in range(w.steps):
                fopt.step(loss(fnet(xs[s % BATCHES]), ys[s % BATCHES]))
            return torch.autograd.grad(loss(fnet(xq[0]), yq[0]), [lr, *net.parameters()])

    def distill() -> Any:
        images = xs[0].detach().requires_grad_()
        with higher.innerloop_ctx(net, opt) as (fnet, fopt):
            for _ in range(w.steps):
                fopt.step(loss(fnet(images), ys[0]))
            return torch.autograd.grad(loss(fnet(xq[0]), yq[0]), images)

    runs = {"maml": maml, "reweight": reweight, "unroll": unroll, "distill": distill}
    return Peer(runs[w.kind], arrays)


def build_torch_func(
    problem: Problem, threads: int, compiled: bool = False, batched: bool = True
) -> Peer:
    """Under vmap, PyTorch 2.10's second derivative of a batch norm is about 1% off. So an answer to
    compare with is not `batched`."""
    w = problem.w
    net, weigher, loss, (xs, ys, xq, yq) = torch_setup(problem, threads)
    params = {k: v.detach() for k, v in net.named_parameters()}
    weigher_params = {k: v.detach() for k, v in weigher.named_parameters()}

    def objective(p: Any, x: Any, y: Any) -> Any:
        return loss(functional_call(net, p, x), y)

    def descend(p: Any, g: Any, lr: Any) -> Any:
        return {k: p[k] - lr * g[k] for k in p}

    def task(p: Any, x: Any, y: Any, x2: Any, y2: Any) -> Any:
        fast = {k: v for k, v in p.items() if adapts(w, k)}
        for _ in range(w.steps):
            fast = descend(fast, grad(lambda q: objective(p | q, x, y))(fast), w.lr)
        return objective(p | fast, x2, y2)

    def maml(p: Any) -> Any:
        if not batched:
            return sum(task(p, *data) for data in zip(xs, ys, xq, yq))
        return vmap(task, (None, 0, 0, 0, 0))(p, xs, ys, xq, yq).sum()

    def reweight(v: Any) -> Any:
        def weighted(p: Any) -> Any:
            each = loss(functional_call(net, p, xs[0]), ys[0], reduction="none")
            return (functional_call(weigher, v, each.detach()[:, None])[:, 0] * each).mean()

        return objective(descend(params, grad(weighted)(params), w.lr), xq[0], yq[0])

    def unroll(outer: Any) -> Any:
        lr, p = outer
        m = {k: torch.zeros_like(v) for k, v in p.items()}
        for s in range(w.steps):
            g = grad(objective)(p, xs[s % BATCHES], ys[s % BATCHES])
            m = {k: MOMENTUM * m[k] + g[k] for k in p}
            p = descend(p, m, lr)
        return objective(p, xq[0], yq[0])

    problems: dict[str, Any] = {
        "maml": (maml, params),
        "reweight": (reweight, weigher_params),
        "unroll": (unroll, (torch.tensor(w.lr, dtype=xs.dtype), params)),
        "distill": (lambda images: task(params, images, ys[0], xq[0], yq[0]), xs[0]),
    }
    f, arg = problems[w.kind]
    run = grad(f)
    if compiled:  # torch.compile can't trace nested grad directly, so flatten it first
        from torch.fx.experimental.proxy_tensor import make_fx

        run = torch.compile(make_fx(lambda a: grad(f)(a))(arg))
    return Peer(lambda: run(arg), arrays)


def on_gpu(peer: Peer, tf32: bool, as_graph: bool) -> Peer:
    """A run waits for its result. cuDNN times its engines, and takes the fastest."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    if not as_graph:
        return Peer(lambda: (peer.run(), torch.cuda.synchronize())[0], peer.arrays)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # a capture needs runs before it, off the default
        peer.run()
        peer.run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = peer.run()

    def replay() -> Any:
        graph.replay()
        torch.cuda.synchronize()
        return result

    return Peer(replay, peer.arrays)
