"""Quantiles of a mixture of one likelihood's distributions, from its CDF."""

import numpy as np
import scipy

from weightspace.network.likelihoods import Likelihood, Values

_MOST_STEPS = 200


@np.errstate(over="ignore")  # far from a part of the mixture, its density is 0 by way of an infinite square
def quantile(likelihood: Likelihood, f: np.ndarray, values: Values, chance: float) -> np.ndarray:
    """The least y, as (row, target), at which the CDF averaged over the axes (chain, draw) of `f` reaches `chance`.

    The search is Newton's method. Cantelli's inequality gives it a bracket, which is halved if a step would leave it.
    """
    means = likelihood.mean(f)
    mean = means.mean(axis=(0, 1))
    sd = np.sqrt(means.var(axis=(0, 1)) + likelihood.variance(f, values).mean(axis=(0, 1)))
    low, high = mean - sd * np.sqrt((1 - chance) / chance), mean + sd * np.sqrt(chance / (1 - chance))
    result = mean + sd * scipy.special.ndtri(chance)
    if likelihood.counts:  # the CDF is then below `chance` at `low`, and reaches it at `high`
        low, high = np.maximum(np.ceil(low) - 1, -1), np.ceil(high)
        result = np.clip(np.round(result), low + 1, high)
    rows = np.arange(len(mean))  # those that are not settled
    for turn in range(_MOST_STEPS):
        at, some = result[rows], f[:, :, rows]
        excess = likelihood.cdf(some, at, values).mean(axis=(0, 1)) - chance
        density = np.exp(likelihood.log_prob(some.mT, at.T, values)).mean(axis=(0, 1)).T
        low, high = np.where(excess < 0, at, low), np.where(excess < 0, high, at)
        newton = at - np.clip(excess / np.maximum(density, 1e-300), -1e300, 1e300)
        middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)  # so that a vast bracket shrinks quickly
        # Among parts of very unlike widths, Newton's steps can cycle. Every fourth step therefore halves the bracket.
        settled = abs(excess) < 1e-4 * min(chance, 1 - chance)  # one more step leaves about this error's square
        step = np.where((low <= newton) & (newton <= high) & (settled | (turn % 4 < 3)), newton, middle)
        if likelihood.counts:
            low = np.where((excess >= 0) & (excess < density), at - 1, low)
            settled = high - low <= 1
            step = np.where(settled, high, np.clip(np.round(step), low + 1, high - 1))
        else:
            step = np.where(settled & (step != newton), at, step)
        result[rows], going = step, ~(settled | (step == at)).all(axis=1)
        rows, low, high = rows[going], low[going], high[going]
        if not len(rows):
            break
    return result
