"""Differentiable forms of torch.optim's optimizers, and of the user's own."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from loft.higher._optimizer import DifferentiableOptimizer, Override, value_for_each_group
from loft.higher._stock import (
    DifferentiableAdadelta,
    DifferentiableAdagrad,
    DifferentiableAdam,
    DifferentiableAdamax,
    DifferentiableAdamW,
    DifferentiableASGD,
    DifferentiableNAdam,
    DifferentiableRAdam,
    DifferentiableRMSprop,
    DifferentiableRprop,
    DifferentiableSGD,
)
from loft.higher.utils import Device, _recursive_map, flatten

# Subclasses that were written for higher have these names in their annotations.
_GroupedGradsType = list[list[torch.Tensor]]
_OverrideType = Override

_opt_mapping: dict[type, type[DifferentiableOptimizer]] = {
    torch.optim.Adadelta: DifferentiableAdadelta,
    torch.optim.Adagrad: DifferentiableAdagrad,
    torch.optim.Adam: DifferentiableAdam,
    torch.optim.Adamax: DifferentiableAdamax,
    torch.optim.AdamW: DifferentiableAdamW,
    torch.optim.ASGD: DifferentiableASGD,
    torch.optim.NAdam: DifferentiableNAdam,
    torch.optim.RAdam: DifferentiableRAdam,
    torch.optim.RMSprop: DifferentiableRMSprop,
    torch.optim.Rprop: DifferentiableRprop,
    torch.optim.SGD: DifferentiableSGD,
}


def register_optim(optim_type: type, diff_optim_type: type[DifferentiableOptimizer]) -> None:
    """Makes `diff_optim_type` the differentiable form of every optimizer of exactly that type."""
    _opt_mapping[optim_type] = diff_optim_type


def _form_of(opt_type: type) -> type[DifferentiableOptimizer]:
    if opt_type not in _opt_mapping:
        raise ValueError(
            f"the optimizer {getattr(opt_type, '__name__', opt_type)} is not supported: use one of "
            f"{', '.join(known.__name__ for known in _opt_mapping)}, or register_optim"
        )
    return _opt_mapping[opt_type]


def get_diff_optim(
    opt: torch.optim.Optimizer,
    reference_params: Iterable[torch.Tensor],
    fmodel: Any = None,
    device: Device = None,
    override: Override | None = None,
    track_higher_grads: bool = True,
    **kwargs: Any,
) -> DifferentiableOptimizer:
    """The differentiable form of `opt`, which starts from its groups and its present state.

    The arguments are DifferentiableOptimizer's.
    """
    return _form_of(type(opt))(
        opt,
        reference_params,
        fmodel=fmodel,
        device=device,
        override=override,
        track_higher_grads=track_higher_grads,
        **kwargs,
    )


def _stand_in(weight: torch.Tensor) -> torch.Tensor:
    return torch.zeros(weight.shape, dtype=weight.dtype, device=weight.device, requires_grad=True)


def create_diff_optim(
    opt_type: type,
    opt_kwargs: dict[str, Any] | None = None,
    params: Iterable[Any] | None = None,
    fmodel: Any = None,
    device: Device = None,
    override: Override | None = None,
    track_higher_grads: bool = True,
    **kwargs: Any,
) -> DifferentiableOptimizer:
    """The differentiable form of a new optimizer, for `params` or else for fmodel's weights.

    `params` are tensors or groups, as for torch.optim. A step takes its weights in fmodel's order
    if they are all fmodel's, and otherwise in theirs.
    """
    _form_of(opt_type)
    if params is None and fmodel is None:
        raise ValueError("create_diff_optim needs params or fmodel")
    given = list(fmodel.parameters() if params is None else params)
    groups = given if given and isinstance(given[0], dict) else [{"params": given}]
    groups = [group | {"params": _listed(group["params"])} for group in groups]
    weights = [weight for group in groups for weight in group["params"]]
    own = (fmodel.fast_params or []) if fmodel is not None else []
    order = own if set(map(id, weights)) <= set(map(id, own)) else weights
    stand_ins = {id(weight): _stand_in(weight) for weight in order}
    groups = [group | {"params": [stand_ins[id(w)] for w in group["params"]]} for group in groups]
    opt = opt_type(groups, **(opt_kwargs or {}))
    references = [stand_ins[id(weight)] for weight in order]
    return get_diff_optim(opt, references, fmodel, device, override, track_higher_grads, **kwargs)


def _listed(params: Any) -> list[torch.Tensor]:
    return [params] if isinstance(params, torch.Tensor) else list(params)


def get_trainable_opt_params(opt: torch.optim.Optimizer, device: Device = None) -> Override:
    """An override with a new leaf for each of the optimizer's settings that is a number."""

    def leaf(number: float) -> torch.Tensor:
        return torch.tensor(float(number), device=device, requires_grad=True)

    override: Override = defaultdict(list)
    for group in opt.param_groups:
        for name, setting in group.items():
            if name != "params" and all(isinstance(x, int | float) for x in flatten(setting)):
                override[name].append(_recursive_map(setting, leaf))
    return override


def _in_form_of(old: Any, new: Any) -> Any:
    """The new setting, with the old one's types."""
    if isinstance(old, list | tuple) and isinstance(new, type(old)):
        return type(old)([_in_form_of(*pair) for pair in zip(old, new, strict=True)])
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _in_form_of(old[key], new[key]) for key in old}
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        old.data = new.detach().to(old.device)
        return old
    if isinstance(old, int | float) and isinstance(new, torch.Tensor | int | float):
        number = new.item() if isinstance(new, torch.Tensor) else new
        is_exact = isinstance(old, bool) or (isinstance(old, int) and number % 1 == 0)
        return type(old)(number) if is_exact else float(number)
    raise ValueError(f"a {type(new).__name__} cannot replace a setting that is {old!r}")


def apply_trainable_opt_params(opt: torch.optim.Optimizer, override: Override) -> None:
    """Sets the optimizer's settings to the override's present values."""
    groups = opt.param_groups
    changes = [
        (group, name, _in_form_of(group[name], value))
        for name, values in override.items()
        for group, value in zip(groups, value_for_each_group(name, values, len(groups)))
    ]
    for group, name, value in changes:
        group[name] = value
