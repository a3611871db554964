"""What the samplers and the analyses ask of a likelihood.

Outputs `f` have the shape (..., row, output) and targets `y` (..., row, target). In `ft` and `yt` the rows come last,
as in the forward passes. `values` holds the likelihood's hyperparameters by name, known and learned, each as
(..., target) with the leading axes of `f`. A last axis of length 1 is shared by all targets.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any, ClassVar

import jax
import numpy as np
import scipy
from numpy.typing import ArrayLike

from weightspace.base import checks, data
from weightspace.network.hyperpriors import Hyperprior
from weightspace.network.layers import Array

Values = Mapping[str, Any]

#: Every likelihood by its class's name, which is the type tag that files store.
TYPES: dict[str, type["Likelihood"]] = {}
#: Outputs are cut off here before they are exponentiated, so that a result's square is still a finite float64.
LARGEST_LOG = 300.0


class Likelihood(ABC):
    """The law of the targets given the outputs. A subclass is a frozen dataclass.

    Attributes:
        hyperpriors: The prior of each hyperparameter, by name. A field of that name gives its value, if it is known.
            Otherwise it is learned, once for each target.
        classifies: Whether the targets are labels. Adding a number to all outputs then changes nothing.
        counts: Whether the targets are whole numbers.
        conjugate: Whether the targets are Gaussian around the outputs, with the same `noise` at every row. Only then
            is the output layer Gaussian given the rest.
        double: Whether the log density needs float64.
        outputs_per_target: How many outputs describe one column of `read_targets`.
    """

    hyperpriors: ClassVar[Mapping[str, Hyperprior]] = {}
    classifies: ClassVar[bool] = False
    counts: ClassVar[bool] = False
    conjugate: ClassVar[bool] = False
    double: ClassVar[bool] = False
    outputs_per_target: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        TYPES[cls.__name__] = cls

    def __post_init__(self) -> None:
        for name, value in self.known.items():
            object.__setattr__(self, name, checks.positive(name, value))

    @property
    def known(self) -> dict[str, float]:
        """The hyperparameters that were given."""
        return {name: value for name in self.hyperpriors if (value := getattr(self, name, None)) is not None}

    @property
    def learned(self) -> dict[str, Hyperprior]:
        """The other hyperparameters, with their priors."""
        return {name: prior for name, prior in self.hyperpriors.items() if name not in self.known}

    @property
    def family(self) -> "Likelihood":
        """This likelihood without its known values, which compiled code takes as arguments."""
        return replace(self, **dict.fromkeys(self.known))  # type: ignore[type-var]

    @property
    def usual_outputs(self) -> int:
        """The number of outputs for one target."""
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
    def log_prob(self, ft: Array, yt: Array, values: Values) -> Array:
        """The log density of each target, as (..., target, row), for NumPy and JAX alike."""

    def log_density(self, f: np.ndarray, y: np.ndarray, values: Values) -> np.ndarray:
        """log p(y | f) of whole rows, as (..., row)."""
        return self.log_prob(f.mT, y.mT, values).sum(axis=-2)

    def mean(self, f: np.ndarray) -> np.ndarray:
        """E[y | f], as (..., row, target). For a classifier these are the probabilities."""
        return f

    @abstractmethod
    def variance(self, f: np.ndarray, values: Values) -> np.ndarray:
        """Var[y | f], which broadcasts against `mean`."""

    def cdf(self, f: np.ndarray, y: np.ndarray, values: Values) -> np.ndarray:
        """The chance that each target is at most y, with the shape of `mean`. Intervals and calibration follow."""
        raise ValueError("a classifier has no intervals: use probabilities")

    def observed(self, f: np.ndarray) -> np.ndarray:
        """All that the data can see of the outputs, with their shape."""
        return f

    def yardstick(self, f: np.ndarray) -> np.ndarray:
        """The size beside which a change of each output is small or large, as (..., output)."""
        return f.std(axis=-2)

    @abstractmethod
    def simulate(self, f: np.ndarray, values: Values, rng: np.random.Generator) -> np.ndarray:
        """Targets as a user would pass them, (..., row, target)."""

    @abstractmethod
    def score(self, f: np.ndarray, values: Values, output: int) -> np.ndarray:
        """A vector g per row, shaped like f, such that ggᵀ adds up over `output` to the Fisher information for f."""


def special(array: Array) -> ModuleType:
    """The special functions that go with an array: SciPy's or JAX's."""
    return scipy.special if isinstance(array, np.ndarray) else jax.scipy.special


def check_likelihood(likelihood: object) -> None:
    if not isinstance(likelihood, Likelihood):
        raise TypeError(
            "likelihood must be Gaussian(...), StudentT(), Heteroscedastic(), NegativeBinomial() or Categorical(...),"
            f" got {likelihood!r}"
        )
