"""From a user's table to the standardised rows that an estimator fits."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from weightspace.base import runtime

_TRIMMED = 0.025  # the share of rows at each end that `moments` can be asked to pull in
_USUAL_WEIGHT = 2.0  # weights that are not whole numbers get a warning if their mean is off 1 by more than this factor


def merged(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows of positive weight, sorted, each with its total weight.

    A fit then depends neither on the order of the rows nor on whether a row is repeated or weighted.
    """
    kept = weights > 0
    rows, which = np.unique(np.hstack([x, y])[kept], axis=0, return_inverse=True)
    return rows[:, : x.shape[1]], rows[:, x.shape[1] :], np.bincount(which.ravel(), weights[kept])


def check_enough(weights: np.ndarray) -> None:
    """Refuse a table that is, or counts as, a single row. Warn of weights that are unlikely to be meant as counts."""
    kept = weights[weights > 0]
    if len(kept) < 2:
        raise ValueError("there is only 1 sample to fit, and one row cannot show how y varies: pass more rows")
    rescale = "sample_weight counts how often each row occurs. For relative weights, divide them by their mean"
    if kept.sum() < 2:
        raise ValueError(f"the weights add up to {kept.sum():.3g}, which is less than two rows. {rescale}")
    if np.any(kept != np.round(kept)) and not 1 / _USUAL_WEIGHT <= kept.mean() <= _USUAL_WEIGHT:
        runtime.warn(f"The {len(kept)} rows count as {kept.sum():.3g}, which sets the uncertainty. {rescale}.")


def is_constant(table: np.ndarray) -> np.ndarray:
    """Whether each column has one value but for rounding, which may be that of an earlier step in float32."""
    span, size = np.ptp(table, axis=0), abs(table).max(axis=0)
    constant = span <= 16 * np.finfo(float).eps * size
    for index in np.flatnonzero(~constant & (span <= 4 * np.finfo(np.float32).eps * size)):
        values = np.unique(table[:, index])  # so narrow a span holds at most nine numbers of float32
        constant[index] = len(values) <= 9 and np.any(values != np.round(values))
    return constant


def has_ties(table: np.ndarray, weights: np.ndarray) -> bool:
    """Whether in some column one value has over a fifth of the weight."""
    totals = (np.bincount(np.unique(column, return_inverse=True)[1], weights) for column in table.T)
    return any(total.max() > weights.sum() / 5 for total in totals)


def moments(table: np.ndarray, weights: np.ndarray, *, trimmed: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and standard deviation.

    If `trimmed`, the most extreme values are first pulled in, so that a few wild ones do not set the units.
    """
    if trimmed:
        cut = int(np.ceil(_TRIMMED * len(table))) if len(table) >= 10 else 0
        inner = np.clip(table, *np.sort(table, axis=0)[[cut, -1 - cut]])
        table = np.where(is_constant(inner), table, inner)
    mean = np.average(table, axis=0, weights=weights)
    return mean, np.sqrt(np.average((table - mean) ** 2, axis=0, weights=weights))


def ruling_values(table: np.ndarray, weights: np.ndarray) -> dict[int, float]:
    """The furthest value of each column whose few most extreme values multiply its standard deviation by over 20."""
    (_, whole), (centres, inner) = (moments(table, weights, trimmed=trimmed) for trimmed in (False, True))
    furthest = abs(table - centres).argmax(axis=0)
    return {int(index): table[furthest[index], index] for index in np.flatnonzero(whole > 20 * inner)}


def noise_floor(x: np.ndarray, y: np.ndarray) -> float:
    """A floor for a noise that depends on the input: about a tenth of the scatter between neighbouring rows.

    That scatter is the noise plus the function's own change. The floor is a power of two, since each value compiles.
    """
    some = np.linspace(0, len(x) - 1, min(len(x), 1000), dtype=int)
    nearest = NearestNeighbors(n_neighbors=2).fit(x).kneighbors(x[some], return_distance=False)
    scatter = np.sqrt(np.mean((y[nearest[:, 0]] - y[nearest[:, 1]]) ** 2, axis=0) / 2).min()
    return float(2 ** np.round(np.log2(np.clip(scatter / 10, 1e-3, 0.1))))
