"""How targets scatter around a network's outputs."""

from weightspace.network.likelihoods.base import TYPES, Likelihood, Values, check_likelihood
from weightspace.network.likelihoods.continuous import Gaussian, Heteroscedastic, HeteroscedasticT, StudentT
from weightspace.network.likelihoods.discrete import Categorical, NegativeBinomial

__all__ = [
    "TYPES",
    "Categorical",
    "Gaussian",
    "Heteroscedastic",
    "HeteroscedasticT",
    "Likelihood",
    "NegativeBinomial",
    "StudentT",
    "Values",
    "check_likelihood",
]
