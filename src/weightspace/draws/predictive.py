"""What the draws say of new rows: a mixture with one part per draw, summarised a few rows at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from weightspace.base import checks, data, runtime
from weightspace.base.tables import Report, Table
from weightspace.network.likelihoods import Likelihood

_CHUNK = 2**20  # outputs that a thread holds at once
_THREADS = 8  # at most, which bounds the memory
_BATCHES = 8  # per chain, for the Monte Carlo error
_SHOWN = 5  # rows that are printed


@dataclass(frozen=True, eq=False)
class Mixture:
    """The networks behind a `Predictive`, at its rows. A regression's targets are `shift` + `scale` × theirs."""

    outputs: Callable[[np.ndarray], np.ndarray]  # from rows of x to (chain, draw, row, output)
    x: np.ndarray
    likelihood: Likelihood
    noise: np.ndarray | None
    read_targets: Callable[[ArrayLike], np.ndarray]  # from a user's y to (row, target), in the user's units
    shift: np.ndarray | float = 0.0
    scale: np.ndarray | float = 1.0

    def by_rows(self, summary: Callable[[np.ndarray, slice], tuple[np.ndarray, ...]]) -> list[np.ndarray]:
        """Apply `summary` to the outputs at each block of rows, and join each of its results."""
        blocks = data.slices(len(self.x), max(1, _CHUNK // self.outputs(self.x[:1]).size))
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(runtime.cores(), _THREADS)) as pool:
            parts = list(pool.map(lambda rows: summary(self.outputs(self.x[rows]).astype(float), rows), blocks))
        return [np.concatenate(results) for results in zip(*parts, strict=True)]

    def means(self, f: np.ndarray) -> np.ndarray:
        return self.shift + self.scale * self.likelihood.mean(f)

    def spreads(self, f: np.ndarray) -> np.ndarray:
        return self.scale * self.likelihood.spread(f, self.noise)


@dataclass(frozen=True, eq=False, repr=False)
class Predictive(Report):
    """The predictive distribution at some rows, from `Draws.predictive`.

    Attributes:
        mean: E[y], as (row, target). For a classifier it is `probabilities`.
        error: The Monte Carlo error of `mean`, with its shape: how far another run would put it. It comes from the
            scatter of the chains' means, or of eighths of chains if that gives more. So it is large at the rows where
            the chains disagree, and it cannot see what all of them missed. NaN for a single network.
        epistemic: The uncertainty that more data would remove, (row,). In regression it is the variance of the draws'
            means, added over targets. For a classifier it is the mutual information, in nats.
        aleatoric: The rest, (row,): the mean variance of the noise, or the mean entropy of the draws' probabilities.
            NaN if the noise is not known.
    """

    mean: np.ndarray
    error: np.ndarray
    epistemic: np.ndarray
    aleatoric: np.ndarray
    _mixture: Mixture

    @property
    def probabilities(self) -> np.ndarray:
        """A classifier's probability of each class, as (row, class)."""
        if not self._mixture.likelihood.classifies:
            raise ValueError("only a classifier has probabilities: if this is one, give it likelihood=Categorical(k)")
        return self.mean

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends, each (row, target), of the central interval that holds a new y with this chance.

        They are quantiles of the mixture over draws, so the noise is included.
        """
        level, mixture = checks.fraction("level", level), self._mixture
        if mixture.likelihood.classifies:
            raise ValueError("a classifier has no intervals: use probabilities")

        def ends(f: np.ndarray, rows: slice) -> tuple[np.ndarray, ...]:
            means, spreads, tail = mixture.means(f), mixture.spreads(f), (1 - level) / 2
            return _quantile(means, spreads, tail), -_quantile(-means, spreads, tail)

        lower, upper = mixture.by_rows(ends)
        return lower, upper

    def _table(self) -> Table:
        classifies = self._mixture.likelihood.classifies
        shown = self.mean.argmax(axis=1) if classifies else np.zeros(len(self.mean), int)
        rows = []
        for row, column in enumerate(shown[:_SHOWN]):
            values = self.mean[row, column], self.error[row, column], self.epistemic[row], self.aleatoric[row]
            rows.append(
                (str(row), *(f"{value:.{digits}g}" for value, digits in zip(values, (4, 2, 4, 4), strict=True)))
            )
        first = "top probability" if classifies else "mean" if self.mean.shape[1] == 1 else "first target's mean"
        parts = "entropies, in nats" if classifies else "variances" + ", added over targets" * (self.mean.shape[1] > 1)
        return Table(
            f"The predictive distribution at {len(self.mean):,} row(s). Its two parts are {parts}.",
            ("row", first, "Monte Carlo error", "epistemic", "aleatoric"),
            rows,
        )


def summarise(mixture: Mixture) -> Predictive:
    likelihood = mixture.likelihood

    def summary(f: np.ndarray, rows: slice) -> tuple[np.ndarray, ...]:
        means = mixture.means(f)
        mean = means.mean(axis=(0, 1))
        if likelihood.classifies:
            aleatoric = scipy.special.entr(means).sum(axis=-1).mean(axis=(0, 1))
            epistemic = np.maximum(scipy.special.entr(mean).sum(axis=-1) - aleatoric, 0)
        else:
            epistemic = means.var(axis=(0, 1)).sum(axis=-1)
            unknown = likelihood.has_noise and mixture.noise is None
            aleatoric = epistemic * np.nan if unknown else np.mean(mixture.spreads(f) ** 2, axis=(0, 1)).sum(axis=-1)
        return mean, _error(means), epistemic, aleatoric

    mean, error, epistemic, aleatoric = mixture.by_rows(summary)
    return Predictive(mean, error, epistemic, aleatoric, mixture)


def _error(values: np.ndarray) -> np.ndarray:
    """The standard error of the mean over two leading axes. A few chains' scatter alone is often small by chance."""

    def of(parts: np.ndarray) -> np.ndarray:
        return parts.std(axis=0, ddof=1) / np.sqrt(len(parts)) if len(parts) > 1 else parts[0] * np.nan

    batches = np.array_split(values, min(_BATCHES, values.shape[1]), axis=1)
    return np.fmax(of(values.mean(axis=1)), of(np.concatenate([batch.mean(axis=1) for batch in batches])))


def _quantile(means: np.ndarray, spreads: np.ndarray, chance: float) -> np.ndarray:
    """Of the normal mixture over the two leading axes, by Newton's method, which bisects if it leaves its bracket."""
    shape = means.shape[2:]
    means, spreads = (a.reshape(-1, np.prod(shape)) for a in (means, spreads))
    quantile = scipy.special.ndtri(chance)
    each = means + quantile * spreads
    low, high = each.min(axis=0), each.max(axis=0)
    matched = means.mean(axis=0) + quantile * np.sqrt(means.var(axis=0) + np.mean(spreads**2, axis=0))
    result, unsettled = np.clip(matched, low, high), np.arange(len(low))
    for _ in range(200):
        at, sd = result[unsettled], spreads[:, unsettled]
        z = (at - means[:, unsettled]) / sd
        excess = scipy.special.ndtr(z).mean(axis=0) - chance
        density = np.mean(np.exp(-(z**2) / 2) / sd, axis=0) / np.sqrt(2 * np.pi)
        low, high = np.where(excess < 0, at, low), np.where(excess > 0, at, high)
        newton = at - excess / np.maximum(density, 1e-300)
        # A step that is short beside every part's spread leaves an error of its square.
        going = abs(newton - at) > 1e-3 * sd.min(axis=0)
        result[unsettled] = np.where(~going | ((low < newton) & (newton < high)), newton, (low + high) / 2)
        unsettled, low, high = unsettled[going], low[going], high[going]
        if not len(unsettled):
            break
    return result.reshape(shape)


def calibration(predictive: Predictive, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Chances that were stated, how often they came true, and the number of cases behind each.

    In regression they are the levels of central intervals. For a classifier they are the top probabilities, in up to
    ten groups of equal size.
    """
    mixture, targets = predictive._mixture, predictive._mixture.read_targets(y)
    data.check_paired(mixture.x, targets)
    if mixture.likelihood.classifies:
        stated, right = predictive.mean.max(axis=1), predictive.mean.argmax(axis=1) == targets.argmax(axis=1)
        groups = np.array_split(np.argsort(stated), np.clip(len(stated) // 20, 1, 10))
        return tuple(np.transpose([(stated[g].mean(), right[g].mean(), len(g)) for g in groups]))

    def below(f: np.ndarray, rows: slice) -> tuple[np.ndarray, ...]:
        return (scipy.special.ndtr((targets[rows] - mixture.means(f)) / mixture.spreads(f)).mean(axis=(0, 1)),)

    least = abs(2 * mixture.by_rows(below)[0].ravel() - 1)  # the least level whose interval holds y
    levels = np.array([*np.arange(1, 10) / 10, 0.95])
    return levels, np.mean(least <= levels[:, None], axis=1), np.full(len(levels), len(least))


def classifies(predictive: Predictive) -> bool:
    return predictive._mixture.likelihood.classifies
