"""Likelihoods for labels and for counts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy
from numpy.typing import ArrayLike

from weightspace.base import checks, data
from weightspace.network.hyperpriors import HALF_NORMAL
from weightspace.network.layers import Array
from weightspace.network.likelihoods.base import LARGEST_LOG, Likelihood, Values, special


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Classification with labels 0, …, `classes` − 1. The network gives one logit per class.

    >>> ws.Categorical(3)
    Categorical(classes=3)
    """

    classes: int
    classifies = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", checks.count("classes", self.classes, least=2))

    @property
    def usual_outputs(self) -> int:
        return self.classes

    def check_outputs(self, outputs: int) -> None:
        if outputs != self.classes:
            raise ValueError(f"likelihood has {self.classes} classes but the network has {outputs} outputs")

    def read_targets(
        self, y: ArrayLike | None, outputs: int | None = None, names: data.Names | None = None
    ) -> np.ndarray:
        labels = data.table("y", y)
        if labels.shape[1] != 1:
            raise ValueError(f"y must be one column of class labels, got {labels.shape[1]} columns")
        one_hot = labels == np.arange(self.classes)
        if not one_hot.any(axis=1).all():
            row = np.argmin(one_hot.any(axis=1))
            raise ValueError(
                f"y has label {labels[row, 0]:g} at row {row}; labels must be integers from 0 to {self.classes - 1}"
            )
        return one_hot.astype(float)

    def log_prob(self, ft: Array, yt: Array, values: Values) -> Array:
        return yt * special(ft).log_softmax(ft, axis=-2)

    def mean(self, f: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(f.astype(float), axis=-1)

    def variance(self, f: np.ndarray, values: Values) -> np.ndarray:
        return (p := self.mean(f)) * (1 - p)

    def observed(self, f: np.ndarray) -> np.ndarray:
        return self.mean(f)

    def yardstick(self, f: np.ndarray) -> np.ndarray:
        # Logits share one unit, so they share one yardstick.
        variances = (f - f.mean(axis=-1, keepdims=True)).var(axis=-2)
        return np.broadcast_to(np.sqrt(variances.mean(axis=-1, keepdims=True)), variances.shape)

    def simulate(self, f: np.ndarray, values: Values, rng: np.random.Generator) -> np.ndarray:
        return np.argmax(f + rng.gumbel(size=f.shape), axis=-1, keepdims=True)

    def score(self, f: np.ndarray, values: Values, output: int) -> np.ndarray:
        p = self.mean(f)
        return np.sqrt(p[..., [output]]) * (np.eye(self.classes)[output] - p)


@dataclass(frozen=True)
class NegativeBinomial(Likelihood):
    """Regression for counts 0, 1, 2, … The network gives the logarithm of each target's mean μ.

    The variance is μ + (`dispersion` × μ)², so a small dispersion is the Poisson distribution. With no `dispersion`,
    one is learned for each target, under a half-normal prior of scale 1. Sampling is in float64, because the terms of
    a large count's log probability nearly cancel.

    >>> draws = ws.Model(hidden=(), prior_scale=0.01, likelihood=ws.NegativeBinomial(0.01)).prior(inputs=1, draws=10)
    >>> draws.predictive([0.0]).interval(0.9)  # nearly Poisson, with a mean of 1
    (array([0.]), array([3.]))
    """

    dispersion: float | None = None
    hyperpriors: ClassVar = {"dispersion": HALF_NORMAL}
    counts = True
    double = True

    def read_targets(
        self, y: ArrayLike | None, outputs: int | None = None, names: data.Names | None = None
    ) -> np.ndarray:
        targets = super().read_targets(y, outputs, names)
        if len(bad := np.argwhere((targets < 0) | (targets != np.round(targets)))):
            raise ValueError(f"y has {targets[*bad[0]]:g} at row {bad[0, 0]}, but counts are whole numbers from 0 up")
        return targets

    def log_prob(self, ft: Array, yt: Array, values: Values) -> Array:
        xp, log_gamma, r = ft.__array_namespace__(), special(ft).gammaln, values["dispersion"][..., None] ** -2
        log_odds = ft - xp.log(r)
        ways = log_gamma(yt + r) - log_gamma(r) - log_gamma(yt + 1)
        return ways + yt * log_odds - (yt + r) * xp.logaddexp(log_odds, 0.0)

    def mean(self, f: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(f, LARGEST_LOG / 2, dtype=float))

    def variance(self, f: np.ndarray, values: Values) -> np.ndarray:
        return (mean := self.mean(f)) + (values["dispersion"][..., None, :] * mean) ** 2

    def cdf(self, f: np.ndarray, y: np.ndarray, values: Values) -> np.ndarray:
        r = values["dispersion"][..., None, :] ** -2
        return np.where(y < 0, 0, scipy.special.betainc(r, np.floor(np.maximum(y, 0)) + 1, r / (r + self.mean(f))))

    def simulate(self, f: np.ndarray, values: Values, rng: np.random.Generator) -> np.ndarray:
        r = values["dispersion"][..., None, :] ** -2
        return rng.poisson(rng.gamma(r, self.mean(f) / r))

    def score(self, f: np.ndarray, values: Values, output: int) -> np.ndarray:
        return np.eye(f.shape[-1])[output] * self.mean(f) / np.sqrt(self.variance(f, values))
