#!/usr/bin/env python3
"""Records `torch.distributions` for `crates/tapegrad/tests/tapegrad/distributions`.

For each family it stores two sets of parameters, some values, and what each method that PyTorch has returns for them,
with its gradients.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributions as D
from safetensors.torch import save_file
from torch import Tensor

FIXTURE = Path(__file__).parent.parent / "crates/tapegrad/tests/tapegrad/distributions/pytorch.safetensors"
recorded: dict[str, Tensor] = {}


def definite(a: Tensor) -> Tensor:
    return a.unsqueeze(-1) * a.unsqueeze(-2) + torch.eye(3)


# Each takes `a` of shape [2, 3] and `b` of shape [3], whose values lie between 0.5 and 3.5.
FAMILIES: dict[str, Callable[[Tensor, Tensor], Any]] = {
    "Normal": D.Normal,
    "Laplace": D.Laplace,
    "Cauchy": D.Cauchy,
    "Gumbel": D.Gumbel,
    "Uniform": lambda a, b: D.Uniform(-a, b),
    "Exponential": lambda a, b: D.Exponential(a),
    "Weibull": D.Weibull,
    "Pareto": lambda a, b: D.Pareto(a, b + 6),
    "LogNormal": lambda a, b: D.LogNormal(a, b / 6),
    "HalfNormal": lambda a, b: D.HalfNormal(a),
    "HalfCauchy": lambda a, b: D.HalfCauchy(a),
    "Gamma": D.Gamma,
    "Chi2": lambda a, b: D.Chi2(a),
    "InverseGamma": lambda a, b: D.InverseGamma(a + 6, b),
    "StudentT": lambda a, b: D.StudentT(a + 6, b, a),
    "Beta": D.Beta,
    "Dirichlet": lambda a, b: D.Dirichlet(a),
    "Bernoulli": lambda a, b: D.Bernoulli(logits=a - b),
    "Bernoulli from probs": lambda a, b: D.Bernoulli(a / 4),
    "Geometric": lambda a, b: D.Geometric(a / 4),
    "Binomial": lambda a, b: D.Binomial(7, logits=a - b),
    "NegativeBinomial": lambda a, b: D.NegativeBinomial(b, a / 6),
    "Poisson": lambda a, b: D.Poisson(a),
    "Categorical": lambda a, b: D.Categorical(logits=a),
    "Categorical from probs": lambda a, b: D.Categorical(a),
    "OneHotCategorical": lambda a, b: D.OneHotCategorical(logits=a),
    "Multinomial": lambda a, b: D.Multinomial(5, a),
    "RelaxedBernoulli": lambda a, b: D.RelaxedBernoulli(b, logits=a),
    "RelaxedOneHotCategorical": lambda a, b: D.RelaxedOneHotCategorical(b[0], logits=a),
    "MultivariateNormal": lambda a, b: D.MultivariateNormal(b, definite(a)),
    "MultivariateNormal from precision": lambda a, b: D.MultivariateNormal(a, precision_matrix=definite(b)),
    "Independent": lambda a, b: D.Independent(D.Gamma(a, b), 1),
    "Mixture": lambda a, b: D.MixtureSameFamily(D.Categorical(b.expand(2, 3)), D.Normal(a, b)),
    "Mixture of vectors": lambda a, b: D.MixtureSameFamily(D.Categorical(b[:2]), D.Independent(D.Normal(a, b), 1)),
    "Tanh": lambda a, b: D.TransformedDistribution(
        D.Independent(D.Normal(a / 4, b / 4), 1), [D.TanhTransform(), D.AffineTransform(1, b)]
    ),
    "Falling": lambda a, b: D.TransformedDistribution(D.Laplace(a, b), [D.AffineTransform(b, -a), D.ExpTransform()]),
    "Sigmoid": lambda a, b: D.TransformedDistribution(D.Normal(a, b / 4), D.SigmoidTransform()),
    "Softplus": lambda a, b: D.TransformedDistribution(D.Normal(a, b), D.SoftplusTransform()),
    "Power": lambda a, b: D.TransformedDistribution(D.Exponential(a), D.PowerTransform(b)),
    "StickBreaking": lambda a, b: D.LogisticNormal(a / 4, b / 4),
}
# What PyTorch has and tapegrad does not.
LEFT_OUT = {"Multinomial.entropy"}
# The divergences between different families.
PAIRS = [(p, "Normal") for p in ["Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Pareto", "Uniform"]]
PAIRS += [("Normal", "Laplace"), ("Gamma", "Exponential"), ("Exponential", "Gamma")]


def record(key: str, compute: Callable[[], Tensor], inputs: list[Tensor]) -> None:
    """Stores a result, and the gradients of a weighted sum of it, as far as PyTorch has them."""
    with suppress(NotImplementedError):
        result = compute()
        if key in LEFT_OUT:
            return
        recorded[f"{key}.result"] = result
        if result.requires_grad:
            weights = torch.arange(result.numel()).cos().reshape(result.shape)
            gradients = torch.autograd.grad(result, inputs, weights, retain_graph=True, materialize_grads=True)
            recorded[f"{key}.gradient"] = torch.cat([gradient.flatten() for gradient in gradients])


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    parameters = [(torch.rand(shape) * 3 + 0.5).requires_grad_() for shape in [(2, 3), (3,)] * 2]
    recorded.update({f"parameters.{index}": parameter for index, parameter in enumerate(parameters)})
    probability = recorded["probability"] = torch.rand(2, 1, 1)
    for name, family in FAMILIES.items():
        p = family(*parameters[:2])
        value = recorded[f"{name}.value"] = p.sample([2])
        methods = {"log_prob": partial(p.log_prob, value), "entropy": p.entropy}
        methods |= {moment: partial(getattr, p, moment) for moment in ["mean", "variance"] if "Categorical" not in name}
        if not p.event_shape:
            methods |= {"cdf": partial(p.cdf, value), "icdf": partial(p.icdf, probability)}
        if not isinstance(p, D.TransformedDistribution) or name in ["Gumbel", "Pareto", "LogNormal", "HalfNormal"]:
            methods["kl"] = partial(D.kl_divergence, p, family(*parameters[2:]))
        for method, compute in methods.items():
            record(f"{name}.{method}", compute, parameters)
    for first, second in PAIRS:
        pair = FAMILIES[first](*parameters[:2]), FAMILIES[second](*parameters[2:])
        record(f"pairs.{first}.{second}", partial(D.kl_divergence, *pair), parameters)
    save_file({key: value.detach().contiguous().clone() for key, value in recorded.items()}, FIXTURE)


if __name__ == "__main__":
    main()
