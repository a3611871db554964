"""The priors of positive hyperparameters, such as a noise. Samplers hold the logarithm, so the laws are those of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np


class Hyperprior(ABC):
    @property
    @abstractmethod
    def typical(self) -> float:
        """The value, not its logarithm, at which a search begins."""

    @abstractmethod
    def log_density(self, log: jax.Array) -> jax.Array:
        """The log density of the logarithm, up to a constant and added over its entries."""

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draws of the logarithm."""


@dataclass(frozen=True)
class Chi(Hyperprior):
    """The length of a standard normal vector with so many entries, which need not be a whole number.

    With one entry it is the half-normal distribution. With fewer, more of its mass lies near zero.
    """

    degrees: float
    typical = 1.0

    def log_density(self, log: jax.Array) -> jax.Array:
        return jnp.sum(self.degrees * log - 0.5 * jnp.exp(2 * log))  # with the Jacobian of the logarithm

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if self.degrees == 1:
            return np.log(abs(rng.normal(size=shape)))
        return np.log(rng.chisquare(self.degrees, shape)) / 2


HALF_NORMAL = Chi(1)


@dataclass(frozen=True)
class LogNormal(Hyperprior):
    """The logarithm is normal, with the standard deviation `spread`."""

    median: float
    spread: float = 1.0

    @property
    def typical(self) -> float:
        return self.median

    def log_density(self, log: jax.Array) -> jax.Array:
        return -0.5 * jnp.sum((log - float(np.log(self.median))) ** 2) / self.spread**2

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.normal(np.log(self.median), self.spread, shape)
