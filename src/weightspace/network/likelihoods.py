"""How targets scatter around a network's outputs.

Outputs f have shape (..., row, output), and a `noise` has their leading axes, unless a method says otherwise.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import jax
import numpy as np
import scipy
from numpy.typing import ArrayLike

from weightspace.base import checks, data

Array = TypeVar("Array", np.ndarray, jax.Array)
Noise = np.ndarray | None

_LOG_ROOT_TWO_PI = float(np.log(2 * np.pi)) / 2


class Likelihood(ABC):
    """The law of the targets given the outputs.

    Attributes:
        classifies: Whether the targets are labels. Adding a number to all outputs then changes nothing.
        has_noise: Whether there is one noise for all rows, known or learned. The output layer is then Gaussian
            given the rest.
        outputs_per_target: How many outputs describe one column of `read_targets`.
    """

    classifies: ClassVar[bool] = False
    has_noise: ClassVar[bool] = False
    outputs_per_target: ClassVar[int] = 1

    @property
    def known_noise(self) -> float | None:
        return None

    @property
    def learns_noise(self) -> bool:
        return self.has_noise and self.known_noise is None

    @property
    def family(self) -> "Likelihood":
        """This likelihood without its known noise, which compiled code takes as an argument."""
        return self

    @property
    def usual_outputs(self) -> int:
        """The outputs for one target."""
        return self.outputs_per_target

    def check_outputs(self, outputs: int) -> None:
        if outputs % self.outputs_per_target:
            raise ValueError(
                f"{self} needs {self.outputs_per_target} outputs per target, but the network has {outputs}"
            )

    def read_targets(
        self, y: ArrayLike | None, outputs: int | None = None, names: data.Names | None = None
    ) -> np.ndarray:
        """A user's y as (row, target), for a network with so many `outputs`."""
        return data.table("y", y, columns=outputs and outputs // self.outputs_per_target, names=names)

    @abstractmethod
    def fit(self, ft: Array, yt: Array) -> Array:
        """The terms of the log density that depend on the outputs, as (..., row), for NumPy and JAX alike.

        Here rows come last, as in the forward passes. If there is a noise, the caller divides by its square.
        """

    def log_density(self, f: np.ndarray, y: np.ndarray, noise: Noise) -> np.ndarray:
        """log p(y | f), as (..., row)."""
        sd = 1.0 if noise is None or not self.has_noise else noise[..., None]
        constant = 0.0 if self.classifies else y.shape[-1] * (np.log(sd) + _LOG_ROOT_TWO_PI)
        return self.fit(f.mT, y.mT) / sd**2 - constant

    def mean(self, f: np.ndarray) -> np.ndarray:
        """E[y | f], as (..., row, target): a classifier's probabilities."""
        return f

    def spread(self, f: np.ndarray, noise: Noise) -> np.ndarray:
        """In regression, the standard deviation of y given f, with the shape of `mean`."""
        if noise is None:
            raise ValueError("the noise is not known: import the draws with noise= or likelihood=Gaussian(noise)")
        return np.broadcast_to(noise[..., None, None], f.shape)

    def observed(self, f: np.ndarray) -> np.ndarray:
        """All that the data can see of the outputs, with their shape."""
        return f

    def yardstick(self, f: np.ndarray) -> np.ndarray:
        """The size beside which a change of each output is small or large, as (..., output)."""
        return f.std(axis=-2)

    def simulate(self, f: np.ndarray, noise: Noise, rng: np.random.Generator) -> np.ndarray:
        """Targets as a user would pass them, (..., row, target)."""
        mean = self.mean(f)
        return mean + self.spread(f, noise) * rng.normal(size=mean.shape)

    @abstractmethod
    def score(self, f: np.ndarray, noise: Noise, output: int) -> np.ndarray:
        """A vector g per row, shaped like f, such that ggᵀ adds up over `output` to the Fisher information for f."""


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Regression with standard deviation `noise`, shared by all rows and outputs.

    With no `noise` it is learned, under a half-normal prior of scale 1.

    >>> ws.Gaussian(0.5)
    Gaussian(noise=0.5)
    """

    noise: float | None = None
    has_noise = True

    def __post_init__(self) -> None:
        if self.noise is not None:
            object.__setattr__(self, "noise", checks.positive("noise", self.noise))

    @property
    def known_noise(self) -> float | None:
        return self.noise

    @property
    def family(self) -> Likelihood:
        return Gaussian()

    def fit(self, ft: Array, yt: Array) -> Array:
        return -0.5 * ((ft - yt) ** 2).sum(axis=-2)

    def score(self, f: np.ndarray, noise: Noise, output: int) -> np.ndarray:
        return np.eye(f.shape[-1])[output] / self.spread(f, noise)


@dataclass(frozen=True)
class Heteroscedastic(Likelihood):
    """Regression with a noise that depends on the input.

    For k targets the network has 2k outputs: k means, and then the logarithms of k standard deviations. With
    `scale="log_variance"`, as many trained networks have it, they are the logarithms of the variances.

    `floor`, in the units of y, is a noise that every row has besides: its square is added to each variance. Give one
    when you sample. Without it a wide network can take the noise of single rows to zero, and chains diverge there.

    >>> ws.Model(hidden=(4,), likelihood=ws.Heteroscedastic()).prior(inputs=3).outputs
    2
    """

    scale: str = "log_sd"
    floor: float = 0.0
    outputs_per_target = 2

    def __post_init__(self) -> None:
        checks.choice("scale", self.scale, ("log_sd", "log_variance"))
        object.__setattr__(self, "floor", checks.positive("floor", self.floor, zero=True))

    @property
    def _power(self) -> int:
        """The second outputs are the logarithms of sd to this power."""
        return 1 if self.scale == "log_sd" else 2

    def _log_sd(self, outputs: Array) -> Array:
        own = outputs / self._power
        return own.__array_namespace__().logaddexp(2 * own, 2 * math.log(self.floor)) / 2 if self.floor else own

    def fit(self, ft: Array, yt: Array) -> Array:
        targets = yt.shape[-2]
        mean, log_sd = ft[..., :targets, :], self._log_sd(ft[..., targets:, :])
        standardised = (mean - yt) * ft.__array_namespace__().exp(-log_sd)
        return -(0.5 * standardised**2 + log_sd).sum(axis=-2)

    def mean(self, f: np.ndarray) -> np.ndarray:
        return np.split(f, 2, axis=-1)[0]

    def spread(self, f: np.ndarray, noise: Noise) -> np.ndarray:
        return np.exp(self._log_sd(np.split(f, 2, axis=-1)[1]))

    def yardstick(self, f: np.ndarray) -> np.ndarray:
        # A change of the log sd is already relative: 0.05 is 5% of the noise.
        means = self.mean(f).std(axis=-2)
        return np.concatenate([means, np.full_like(means, self._power)], axis=-1)

    def score(self, f: np.ndarray, noise: Noise, output: int) -> np.ndarray:
        sd = self.spread(f, noise)
        slope = (1 - (self.floor / sd) ** 2) / self._power  # of the log sd
        roots = np.concatenate([1 / sd, 2**0.5 * slope], axis=-1)
        return np.eye(f.shape[-1])[output] * roots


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

    def fit(self, ft: Array, yt: Array) -> Array:
        log_softmax = scipy.special.log_softmax if isinstance(ft, np.ndarray) else jax.nn.log_softmax
        return (yt * log_softmax(ft, axis=-2)).sum(axis=-2)

    def mean(self, f: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(f.astype(float), axis=-1)

    def observed(self, f: np.ndarray) -> np.ndarray:
        return self.mean(f)

    def yardstick(self, f: np.ndarray) -> np.ndarray:
        # Logits share one unit, so they share one yardstick.
        variances = (f - f.mean(axis=-1, keepdims=True)).var(axis=-2)
        return np.broadcast_to(np.sqrt(variances.mean(axis=-1, keepdims=True)), variances.shape)

    def simulate(self, f: np.ndarray, noise: Noise, rng: np.random.Generator) -> np.ndarray:
        return np.argmax(f + rng.gumbel(size=f.shape), axis=-1, keepdims=True)

    def score(self, f: np.ndarray, noise: Noise, output: int) -> np.ndarray:
        p = self.mean(f)
        return np.sqrt(p[..., [output]]) * (np.eye(self.classes)[output] - p)


def check_likelihood(likelihood: object) -> None:
    if not isinstance(likelihood, Likelihood):
        raise TypeError(f"likelihood must be Gaussian(...), Heteroscedastic() or Categorical(...), got {likelihood!r}")
