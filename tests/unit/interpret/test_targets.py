"""`compute_gradient` distinguishes a non-differentiable model from other failures."""

import pytest
import torch

from gengap.pipeline import GengapError
from gengap.pipeline.interpret.targets import NotApplicableError, compute_gradient

PIXELS = torch.rand(1, 3, 4, 4)
NON_DIFFERENTIABLE_MODELS = {
    "detached": lambda x: x.detach().mean((1, 2, 3)),
    "only by its weights": lambda x: x.detach().mean() * torch.ones(1, requires_grad=True),
    "through numpy": lambda x: torch.from_numpy(x.numpy().mean((1, 2, 3))),
    "no derivative": lambda x: torch.igamma(x + 1, x.detach()).mean((1, 2, 3)),
    "in place": lambda x: x.sub_(0.5).mean((1, 2, 3)),
}


@pytest.mark.parametrize("name", NON_DIFFERENTIABLE_MODELS)
def test_non_differentiable_model_raises_not_applicable(name):
    with pytest.raises(NotApplicableError, match="no gradient"):
        compute_gradient(NON_DIFFERENTIABLE_MODELS[name], PIXELS)


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda x: x + torch.empty(1 << 60), "allocate"), (lambda x: x @ torch.ones(5), "mismatch")],
)
def test_other_failure_names_its_cause(function, cause):
    with pytest.raises(GengapError, match=f"gradient failed.*{cause}") as raised:
        compute_gradient(function, PIXELS)
    assert not isinstance(raised.value, NotApplicableError)
