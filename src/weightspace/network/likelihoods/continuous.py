"""Likelihoods for real targets: the output plus a scale times a normal or Student-t variable."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from weightspace.base import checks
from weightspace.network.hyperpriors import HALF_NORMAL, LogNormal
from weightspace.network.layers import Array
from weightspace.network.likelihoods.base import LARGEST_LOG, Likelihood, Values, special

_EXCESS_DEGREES = LogNormal(8.0, 1.5)


class _Normal(Likelihood):
    """y = location + scale × z. Here z is standard normal, and the scale is the hyperparameter `noise`."""

    def _location_and_scale(self, ft: Array, values: Values) -> tuple[Array, Array]:
        return ft, values["noise"][..., None]

    def _log_standard(self, z: Array, values: Values) -> Array:
        return -0.5 * z**2 - math.log(2 * math.pi) / 2

    def _information(self, values: Values) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The Fisher information for the location, at a scale of 1, and for the logarithm of the scale."""
        return 1.0, 2.0

    def _scale(self, f: np.ndarray, values: Values) -> np.ndarray:
        return self._location_and_scale(f.mT, values)[1].mT

    def log_prob(self, ft: Array, yt: Array, values: Values) -> Array:
        location, scale = self._location_and_scale(ft, values)
        return self._log_standard((yt - location) * (1 / scale), values) - ft.__array_namespace__().log(scale)

    def variance(self, f: np.ndarray, values: Values) -> np.ndarray:
        return self._scale(f, values) ** 2

    def cdf(self, f: np.ndarray, y: np.ndarray, values: Values) -> np.ndarray:
        return scipy.special.ndtr((y - self.mean(f)) / self._scale(f, values))

    def simulate(self, f: np.ndarray, values: Values, rng: np.random.Generator) -> np.ndarray:
        return self.mean(f) + self._scale(f, values) * rng.normal(size=self.mean(f).shape)

    def score(self, f: np.ndarray, values: Values, output: int) -> np.ndarray:
        roots = np.sqrt(self._information(values)[0]) / self._scale(f, values)
        return np.broadcast_to(np.eye(f.shape[-1])[output] * roots, f.shape)


class _Student(_Normal):
    """z has Student's t distribution with 2 + `excess_degrees` degrees of freedom, so that its variance is finite."""

    def _degrees(self, values: Values) -> np.ndarray:
        return 2 + values["excess_degrees"][..., None, :]

    def _log_standard(self, z: Array, values: Values) -> Array:
        xp, nu, log_gamma = z.__array_namespace__(), 2 + values["excess_degrees"][..., None], special(z).gammaln
        # log Γ(h + 1/2) − log Γ(h) − (log h)/2. For a large h the terms cancel in float32, and the series is exact.
        h = nu / 2
        ratio = xp.where(h < 20, log_gamma(h + 0.5) - log_gamma(h) - xp.log(h) / 2, (1 / (24 * h**2) - 1) / (8 * h))
        return ratio - math.log(2 * math.pi) / 2 - (h + 0.5) * xp.log1p(z**2 * (1 / nu))

    def _information(self, values: Values) -> tuple[np.ndarray | float, np.ndarray | float]:
        nu = self._degrees(values)
        return (nu + 1) / (nu + 3), 2 * nu / (nu + 3)

    def variance(self, f: np.ndarray, values: Values) -> np.ndarray:
        return self._scale(f, values) ** 2 * (1 + 2 / values["excess_degrees"][..., None, :])

    def cdf(self, f: np.ndarray, y: np.ndarray, values: Values) -> np.ndarray:
        return scipy.special.stdtr(self._degrees(values), (y - self.mean(f)) / self._scale(f, values))

    def simulate(self, f: np.ndarray, values: Values, rng: np.random.Generator) -> np.ndarray:
        return self.mean(f) + self._scale(f, values) * rng.standard_t(self._degrees(values), self.mean(f).shape)


@dataclass(frozen=True)
class Gaussian(_Normal):
    """Regression with normal errors, whose standard deviation `noise` is the same at every row.

    With no `noise`, one is learned for each target, under a half-normal prior of scale 1.

    >>> ws.Gaussian(0.5)
    Gaussian(noise=0.5)
    """

    noise: float | None = None
    hyperpriors: ClassVar = {"noise": HALF_NORMAL}
    conjugate = True


@dataclass(frozen=True)
class StudentT(_Student):
    """Regression with Student-t errors. Their heavy tails let the network pass by a few wild targets.

    `noise` is the scale of the errors, and is learned as in `Gaussian` if it is not given. The degrees of freedom are
    learned for each target, as 2 + `excess_degrees`, whose prior is log-normal with a median of 8. With many degrees of
    freedom the errors are nearly normal.

    >>> list(ws.Model(hidden=(4,), likelihood=ws.StudentT()).prior(inputs=3).hyperparameters)
    ['excess_degrees']
    """

    noise: float | None = None
    excess_degrees: float | None = None
    hyperpriors: ClassVar = {"noise": HALF_NORMAL, "excess_degrees": _EXCESS_DEGREES}


@dataclass(frozen=True)
class Heteroscedastic(_Normal):
    """Regression with normal errors whose size depends on the input.

    For k targets the network has 2k outputs: k means, and then k outputs g that give the standard deviations. With
    `scale="log_sd"` those are exp(g), and with "log_variance", as many trained networks have it, exp(g/2). With
    "softplus" they are log(1 + exp(g)), which grows no faster than the means do far from the data.

    `floor`, in the units of y, is a noise that every row has besides: its square is added to each variance. Give one
    when you sample. Without it a wide network can take the noise of single rows to zero, and chains diverge there.
    `Regressor(heteroscedastic=True)` uses "softplus", and chooses a floor.

    >>> ws.Model(hidden=(4,), likelihood=ws.Heteroscedastic()).prior(inputs=3).outputs
    2
    """

    scale: str = "log_sd"
    floor: float = 0.0
    outputs_per_target = 2

    def __post_init__(self) -> None:
        checks.choice("scale", self.scale, ("log_sd", "log_variance", "softplus"))
        object.__setattr__(self, "floor", checks.positive("floor", self.floor, zero=True))

    @property
    def _power(self) -> int:
        """Where the noise is small, g is the logarithm of its standard deviation to this power."""
        return 2 if self.scale == "log_variance" else 1

    def _above_floor(self, g: Array) -> Array:
        xp = g.__array_namespace__()
        if self.scale == "softplus":
            return xp.logaddexp(g, 0.0)
        return xp.exp(xp.clip(g / self._power, -LARGEST_LOG, LARGEST_LOG))

    def _location_and_scale(self, ft: Array, values: Values) -> tuple[Array, Array]:
        targets = ft.shape[-2] // 2
        scale = self._above_floor(ft[..., targets:, :])
        return ft[..., :targets, :], (scale**2 + self.floor**2) ** 0.5 if self.floor else scale

    def mean(self, f: np.ndarray) -> np.ndarray:
        return np.split(f, 2, axis=-1)[0]

    def yardstick(self, f: np.ndarray) -> np.ndarray:
        # A change of g is already relative: 0.05 is about 5% of the noise.
        means = self.mean(f).std(axis=-2)
        return np.concatenate([means, np.full_like(means, self._power)], axis=-1)

    def score(self, f: np.ndarray, values: Values, output: int) -> np.ndarray:
        g, scale = np.split(f, 2, axis=-1)[1], self._scale(f, values)
        own = self._above_floor(g)
        slope = (scipy.special.expit(g) if self.scale == "softplus" else own / self._power) * own / scale**2
        of_location, of_log_scale = self._information(values)
        roots = np.concatenate([np.sqrt(of_location) / scale, np.sqrt(of_log_scale) * slope], axis=-1)
        return np.eye(f.shape[-1])[output] * roots


@dataclass(frozen=True)
class HeteroscedasticT(_Student, Heteroscedastic):
    """`Heteroscedastic` with the errors of `StudentT`, which `Regressor(heteroscedastic=True)` uses."""

    hyperpriors: ClassVar = {"excess_degrees": _EXCESS_DEGREES}
