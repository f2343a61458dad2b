"""Batch norms' running statistics, computed with a graph, since a measurement depends on them."""

from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm


def _update_statistics(norm: Any, inputs: tuple[torch.Tensor]) -> None:
    if not norm.training:
        return
    (x,) = inputs
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())])
    norm.running_mean = norm.running_mean.lerp(mean, norm.momentum)
    norm.running_var = norm.running_var.lerp(variance, norm.momentum)


def take_over_statistics(fmodel: torch.nn.Module) -> list[str]:
    """Each training forward then binds new tensors to the buffers whose names this returns."""
    names = []
    for path, norm in fmodel.named_modules():
        is_tracking = isinstance(norm, _BatchNorm) and norm.training and norm.track_running_stats
        if is_tracking and norm.momentum is not None:
            norm.track_running_stats = False  # evaluation still reads the buffers
            norm.register_forward_pre_hook(_update_statistics)
            names += [f"{path}.{name}".lstrip(".") for name in ("running_mean", "running_var")]
    return names


def bind_buffer(fmodel: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    path, _, own_name = name.rpartition(".")
    setattr(fmodel.get_submodule(path), own_name, tensor)
