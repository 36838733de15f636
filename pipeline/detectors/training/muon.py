"""The Muon optimiser for convolution kernels. `torch.optim.Muon` accepts only 2D parameters."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_MOMENTUM = 0.9
_NEWTON_SCHULZ_STEPS = 5


class Muon(Optimizer):
    """Nesterov momentum, with each update orthogonalised in `dtype` (Jordan et al. 2024)."""

    def __init__(
        self, kernels: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        assert closure is None
        for group in self.param_groups:
            for kernel in group["params"]:
                state = self.state[kernel]
                if not state:
                    state["velocity"] = torch.zeros_like(kernel)
                velocity = state["velocity"].mul_(_MOMENTUM).add_(kernel.grad)
                update = kernel.grad.add(velocity, alpha=_MOMENTUM).flatten(1)
                update = _orthogonalise(update, self._dtype).view(kernel.shape)
                kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _orthogonalise(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Move every singular value of `matrix` toward 1 by Newton-Schulz iteration."""
    matrix = (matrix / (matrix.norm() + 1e-7)).to(dtype)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
