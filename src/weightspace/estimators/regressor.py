"""The estimator for numbers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from weightspace.base import checks, data
from weightspace.draws.fits import Fit
from weightspace.estimators import columns
from weightspace.estimators.base import NetworkEstimator
from weightspace.network.likelihoods import (
    Gaussian,
    Heteroscedastic,
    HeteroscedasticT,
    Likelihood,
    NegativeBinomial,
    StudentT,
)

# Each choice with one noise for all rows, and with a noise that depends on the input.
_LIKELIHOODS = {"student_t": (StudentT(), HeteroscedasticT), "gaussian": (Gaussian(), Heteroscedastic)}


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(RegressorMixin, NetworkEstimator):
    """A Bayesian neural network for regression, with one or several targets.

    Args:
        hidden, activation, prior_scale: As in `Model`, for the standardised data. The learned prior finds out how much
            the function bends, and which inputs matter.
        likelihood: "student_t" for errors that may have outliers, "gaussian" for normal errors, or "counts" for targets
            0, 1, 2, … with a `NegativeBinomial`. Each target has its own noise.
        heteroscedastic: Whether the noise depends on the input. It then has a floor of about a tenth of the scatter
            between neighbouring rows. The noise of counts always grows with their mean.
        chains, warmup, thin, progress: As in `sample`.
        draws: Draws per chain. By default there are 400, and then more until the predictions have converged, up to
            4,000 or until each chain has made 250,000 passes over the data.
        warm_start: If True, fitting again on the same data goes on until there are `draws`, as one run would have.
        random_state: As everywhere in scikit-learn.

    Attributes:
        draws_: The `Draws`, which take (X − `x_mean_`) / `x_scale_` and give (y − `y_mean_`) / `y_scale_`, or the log
            of a count's mean. A column that was constant has an infinite scale, so that it is ignored. To analyse the
            draws with the raw table, pass the estimator itself, as in `ws.uncertainty(regressor, X)`.

    >>> from weightspace.estimators import Regressor
    >>> x, y = ws.simulate(ws.teacher(inputs=2, width=1), n=64)
    >>> lower, upper = Regressor(hidden=(4,), random_state=0).fit(x, 1000 + y).predictive(x).interval(0.9)
    >>> bool(0.8 < np.mean((lower < 1000 + y) & (1000 + y < upper)))
    True
    """

    likelihood: str = "student_t"
    heteroscedastic: bool = False

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The predictive mean, as (row, target), or (row,) if there is one target.

        With `return_std` it comes with the standard deviation of a new y, which includes the noise, in the same shape.
        """
        found = self.predictive(X)
        shape = (-1,) if len(self.y_mean_) == 1 else found.mean.shape
        return (found.mean.reshape(shape), found.std.reshape(shape)) if return_std else found.mean.reshape(shape)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        data.check_same_order(X, y, ("X", "y"))
        self.as_fit()  # which refuses an estimator that is not fitted
        return super().score(X, self._targets(y), sample_weight)

    def _read(self, X: ArrayLike, y: ArrayLike, earlier: Self | None) -> tuple[np.ndarray, np.ndarray]:
        data.check_no_dates("y", y)
        inputs, _ = validate_data(self, X, y, reset=not earlier, dtype=float, multi_output=True, y_numeric=True)
        if earlier:
            return inputs, self._targets(y)
        self.target_names_ = data.column_names(y)
        return inputs, (NegativeBinomial() if self.likelihood == "counts" else Gaussian()).read_targets(y)

    def _targets(self, y: ArrayLike) -> np.ndarray:
        return data.table("y", y, columns=len(self.y_mean_), names=self.target_names_)

    def _learn_targets(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Likelihood:
        checks.choice("likelihood", self.likelihood, (*_LIKELIHOODS, "counts"))
        for index in np.flatnonzero(columns.is_constant(y)):
            which = "y" if y.shape[1] == 1 else f"column {(self.target_names_ or range(y.shape[1]))[index]!r} of y"
            raise ValueError(f"{which} is {y[0, index]:g} at every row, so there is no variation to learn from")
        if self.likelihood == "counts":
            if self.heteroscedastic:
                raise ValueError("the noise of counts already grows with their mean: leave heteroscedastic=False")
            self.y_mean_, self.y_scale_ = np.zeros(y.shape[1]), np.ones(y.shape[1])
            return NegativeBinomial()
        self.y_mean_, self.y_scale_ = columns.moments(y, weights, trimmed=self.likelihood == "student_t")
        constant, varying = _LIKELIHOODS[self.likelihood]
        return varying("softplus", columns.noise_floor(x, self._scaled(y))) if self.heteroscedastic else constant

    def _scaled(self, y: np.ndarray) -> np.ndarray:
        return (y - self.y_mean_) / self.y_scale_

    def _with_targets(self, fit: Fit) -> Fit:
        return replace(
            fit, to_targets=lambda y: self._scaled(self._targets(y)), shift=self.y_mean_, scale=self.y_scale_
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
