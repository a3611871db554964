"""R-hat and effective sample sizes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from weightspace.base import data


def rhat(values: ArrayLike) -> Any:
    """The rank-normalised split R-hat of each entry of `values`, (chain, draw, ...), as ArviZ computes it.

    It is the larger of two, for location and for spread. One chain's halves are compared with each
    other. The result has the remaining axes. An entry that is constant or not finite gives NaN.

    >>> z = np.random.default_rng(0).normal(size=(4, 1000))
    >>> bool(rhat(z) < 1.01 < rhat(z + np.array([[0], [0], [0], [1]])))
    True
    """
    return _by_entry(values, lambda h: np.fmax(_split_rhat(_scores(h)), _split_rhat(_scores(_folded(h)))))


def bulk_ess(values: ArrayLike) -> Any:
    """The bulk effective sample size of each entry of `values`, (chain, draw, ...), as ArviZ computes it.

    The result has the remaining axes. An entry that is constant or not finite gives NaN.

    >>> bool(3000 < bulk_ess(np.random.default_rng(0).normal(size=(4, 1000))) < 5000)
    True
    """
    return _by_entry(values, lambda h: _geyer_ess(_scores(h)))


def mean_ess(values: ArrayLike) -> Any:
    """The effective sample size behind the mean of each entry: `bulk_ess` without the ranking."""
    return _by_entry(values, _geyer_ess)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """`values`, (chain, draw, entry), with the normal scores of each entry's ranks in their place."""
    return np.moveaxis(_scores(np.moveaxis(values, 2, 0)), 0, 2)


def _by_entry(values: ArrayLike, statistic: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Apply `statistic` to half chains, (entry, half, draw), a few entries at a time.

    This is NumPy because JAX would compile for every shape, and sorts slowly on a CPU.
    """
    array = values if isinstance(values, np.ndarray) and values.dtype == np.float32 else data.numeric("values", values)
    if array.ndim < 2 or array.shape[1] < 4 or array.size == 0:
        raise ValueError(f"values must have shape (chain, draw, ...) with 4 or more draws, got {array.shape}")
    entries, half = np.moveaxis(array.reshape(*array.shape[:2], -1), 2, 0), array.shape[1] // 2
    result, step = np.full(len(entries), np.nan), max(1, 2**16 // entries[0].size)
    for start in range(0, len(entries), step):
        some = np.ascontiguousarray(entries[start : start + step], float)
        halves = np.concatenate([some[..., :half], some[..., -half:]], axis=1)
        usable = np.isfinite(some).all(axis=(1, 2)) & (halves != halves[:, :1, :1]).any(axis=(1, 2))
        if usable.any():
            with np.errstate(divide="ignore", invalid="ignore"):
                result[start : start + step][usable] = statistic(halves[usable])
    return result.reshape(array.shape[2:])[()]


def _folded(halves: np.ndarray) -> np.ndarray:
    return abs(halves - np.median(halves, axis=(1, 2), keepdims=True))


def _scores(halves: np.ndarray) -> np.ndarray:
    """Normal scores of each entry's ranks; ties share their mean rank. Faster than SciPy's stable sort."""
    flat = halves.reshape(len(halves), -1)
    order, size = np.argsort(flat, axis=1), flat.shape[1]
    order = (order + size * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order]
    new = np.append(True, ordered[1:] != ordered[:-1])
    new[::size] = True
    first = np.flatnonzero(new)
    ties, scores = np.diff(first, append=flat.size), np.empty(flat.size)
    scores[order] = np.repeat(scipy.special.ndtri((first % size + (ties + 1) / 2 - 3 / 8) / (size + 1 / 4)), ties)
    return scores.reshape(halves.shape)


def _split_rhat(z: np.ndarray) -> np.ndarray:
    between, within = z.mean(axis=2).var(axis=1, ddof=1), z.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(1 - 1 / z.shape[2] + between / within)


def _geyer_ess(z: np.ndarray) -> np.ndarray:
    """Sum the autocorrelations in pairs, while the pairs are positive and forcing them to fall."""
    (entries, chains, n), means = z.shape, z.mean(axis=2, keepdims=True)
    length = scipy.fft.next_fast_len(2 * n, real=True)
    spectrum = scipy.fft.rfft(z - means, length)
    covariance = scipy.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :n] / n
    rho = 1 - (covariance[:, :1] * n / (n - 1) - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    rho[:, 0] = 1
    pairs = rho[:, : 2 * max(1, (n - 1) // 2)].reshape(entries, -1, 2).sum(axis=2)
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    last = np.arange(entries), kept.sum(axis=1)
    tail = rho[:, ::2][last]
    tail = np.where(pairs[last] >= 0, tail, np.maximum(tail, 0))
    time = 2 * np.sum(np.minimum.accumulate(pairs, axis=1), axis=1, where=kept) - 1 + tail
    return chains * n / np.maximum(time, 1 / np.log10(chains * n))
