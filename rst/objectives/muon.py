"""Muon (Jordan et al. 2024): momentum whose update of each weight matrix is made nearly orthogonal."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.optim.adamw import adamw

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 4


def hidden_weights(network: nn.Module) -> list[Tensor]:
    """The kernels and matrices of all layers but the first and the last, which Muon does not suit."""
    layers = [each for each in network.modules() if isinstance(each, _ConvNd | nn.Linear)]
    weights = {id(layer.weight) for layer in layers[1:-1]}
    return [each for each in network.parameters() if id(each) in weights]


def orthogonalised(matrix: Tensor) -> Tensor:
    """For `matrix` = U·S·Vᵀ of shape (M, N), nearly U·Vᵀ: each iteration moves every singular value towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """Muon for the groups that have a `momentum`, and AdamW for those that have `betas`. Decay is decoupled in both.

    torch's own Muon takes no kernels, and would need a second optimiser for the other parameters.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"weight_decay": 0.0})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        with torch.no_grad():
            for group in self.param_groups:
                update = self._muon if "momentum" in group else self._adamw
                update(group, [each for each in group["params"] if each.grad is not None])
        return loss

    def _muon(self, group: dict[str, Any], weights: list[Any]) -> None:
        for weight in weights:
            if not (state := self.state[weight]):
                state["momentum_buffer"] = torch.zeros_like(weight)
            velocity = state["momentum_buffer"].mul_(group["momentum"]).add_(weight.grad)
            direction = weight.grad.add(velocity, alpha=group["momentum"]) if group["nesterov"] else velocity
            update = orthogonalised(direction.flatten(1)).reshape(weight.shape)
            if group.get("fixed_norm"):
                # Before BatchNorm, a kernel's norm only decides how far a step turns it. This holds that constant.
                weight.mul_(len(weight) ** 0.5 / weight.norm().clamp(min=1e-12))
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])

    def _adamw(self, group: dict[str, Any], parameters: list[Any]) -> None:
        states = [self.state[each] for each in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                zeros = torch.zeros_like(parameter)
                state.update(step=torch.zeros((), device="cpu"), exp_avg=zeros, exp_avg_sq=zeros.clone())
        means, squares, steps = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
        adamw(
            parameters,
            [each.grad for each in parameters],
            means,
            squares,
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
