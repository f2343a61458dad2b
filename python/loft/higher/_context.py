"""The inner loop's block, and writing its results back."""

from collections.abc import Iterable
from typing import Any

import torch

from loft import _block
from loft._tensor import plain
from loft.higher import _recompute, optim, patch
from loft.higher.utils import Device


class innerloop_ctx:  # noqa: N801
    """A block with a functional copy of `model`, and a differentiable form of its optimizer.

    When it ends, the whole graph is freed, and the two cannot be used any more. Tensors that are
    still named become ordinary ones. A scalar among them can still be differentiated, unless it has
    been stepped on or differentiated in the block.

    Args:
        device: where the fast weights are. By default, where the model's are.
        copy_initial_weights: if True, gradients stop at the first fast weights. MAML needs False,
            with which they reach the model's parameters.
        override: for each setting, a list of one value, or of one for each of the optimizer's
            groups. A value can be a tensor that requires a gradient.
        track_higher_grads: if False, each step's weights are new leaves, as for testing.
        first_order: if True, inner gradients are constants, but meta-gradients still pass.
        recompute: patterns such as "layer*.*", for the names of submodules whose graphs save only
            their inputs. Each backward pass runs them again.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        opt: torch.optim.Optimizer,
        device: Device = None,
        copy_initial_weights: bool = True,
        override: optim.Override | None = None,
        track_higher_grads: bool = True,
        *,
        first_order: bool = False,
        recompute: str | Iterable[str] = (),
    ) -> None:
        self._model = model
        self._opt = opt
        self._device = device
        self._copies_weights = copy_initial_weights
        self._override = override
        self._tracks = track_higher_grads
        self._recompute = recompute
        self._options = {"first_order": True} if first_order else {}

    def _open(self) -> tuple[Any, optim.DifferentiableOptimizer]:
        model, device, tracks = self._model, self._device, self._tracks
        fmodel = patch.patch_in(self._block, model, device, self._copies_weights, tracks)
        if self._recompute != ():
            _recompute.mark(fmodel, self._recompute)
        references = [original.parameter for original in fmodel._loft_weights.originals]
        return fmodel, optim.get_diff_optim(
            self._opt, references, fmodel, device, self._override, tracks, **self._options
        )

    def __enter__(self) -> tuple[Any, optim.DifferentiableOptimizer]:
        self._block = _block.new_block()
        try:
            return self._open()
        except BaseException as exception:
            _block.end(self._block, exception)
            raise

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        _block.end(self._block, exception)


def write_back(fmodel: Any, diffopt: optim.DifferentiableOptimizer | None = None) -> None:
    """Copies the fast weights and buffers into the original model, all or none.

    With `diffopt`, its state goes into the original optimizer too, which then carries on from it.
    """
    if not isinstance(fmodel, torch.nn.Module) or not fmodel._loft_is_root:
        raise TypeError("write_back needs a whole functional model")
    model = fmodel._loft_weights.original
    targets = [*model.parameters(), *model.buffers()]
    values = [plain(tensor).detach() for tensor in (*fmodel.parameters(), *fmodel.buffers())]
    if [tensor.shape for tensor in targets] != [tensor.shape for tensor in values]:
        raise ValueError("the functional model's weights or buffers no longer fit the original's")
    states = diffopt._states_for_original() if diffopt is not None else {}
    with torch.no_grad():
        for target, value in zip(targets, values):
            target.copy_(value)
    if diffopt is not None:
        diffopt._original.state.update(states)
