"""Compares loft-bench's gradient with higher's, from the same weights and data.

The networks are those of peer_bench.py, but the loop is this file's: no timed peer is checked.
"""

import subprocess
import tempfile
from pathlib import Path

import higher
import torch
from peer_bench import BATCHES, MOMENTUM, Workload, torch_setup
from safetensors.torch import load_file


def pytorch_gradient(w: Workload, given: dict[str, torch.Tensor]) -> torch.Tensor:
    """In float64, as one vector."""
    net, weigher, loss, _ = torch_setup(w, torch.get_num_threads())
    for prefix, module in (("model/", net), ("weigher/", weigher)):
        values = [given[name] for name in sorted(given) if name.startswith(prefix)]
        for parameter, value in zip(module.parameters(), values, strict=True):
            parameter.data = value.double()
    data = (given[name] for name in ("xs", "ys", "xq", "yq"))
    xs, ys, xq, yq = (x.double() if x.is_floating_point() else x for x in data)
    lr = torch.tensor(w.lr, dtype=given["xs"].dtype).double().requires_grad_()
    sgd = torch.optim.SGD(net.parameters(), w.lr, MOMENTUM * (w.kind == "unroll"))
    for task in range(w.tasks):
        with higher.innerloop_ctx(net, sgd, None, False, {"lr": [lr]}) as (fnet, fopt):
            for step in range(w.steps):
                batch = step % BATCHES if w.kind == "unroll" else task
                each = loss(fnet(xs[batch]), ys[batch], reduction="none")
                weights = weigher(each.detach()[:, None])[:, 0] if w.kind == "reweight" else 1
                fopt.step((weights * each).mean())
            loss(fnet(xq[task]), yq[task]).backward()
    learned = [*(weigher if w.kind == "reweight" else net).parameters()]
    return torch.cat([p.grad.flatten() for p in [lr] * (w.kind == "unroll") + learned])


def gradient_error(loft_bench: Path, name: str, w: Workload, dtype: str) -> float:
    """The 2-norm of the difference from PyTorch's float64 gradient, over that gradient's."""
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/dump.safetensors"
        subprocess.run([str(loft_bench), name, "--dtype", dtype, "--dump", file], check=True)
        given = load_file(file)
        got = torch.cat([given[key].flatten() for key in sorted(given) if key.startswith("grad/")])
        want = pytorch_gradient(w, given)
    return float((got - want).norm() / want.norm())


if __name__ == "__main__":
    import sys

    from peer_bench import WORKLOADS

    print(gradient_error(Path(sys.argv[1]), sys.argv[2], WORKLOADS[sys.argv[2]], sys.argv[3]))
