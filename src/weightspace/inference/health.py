"""Say which chains went wrong, and what to try."""

import numpy as np

from weightspace.base import runtime
from weightspace.draws.advice import Advice
from weightspace.draws.draws import Draws, likelihood_values
from weightspace.targets.target import Target

_DIVERGENT, _SATURATED = 0.02, 0.1  # the shares of transitions above which each is reported


def report(draws: Draws, target: Target, advice: Advice) -> None:
    """Give one warning that lists every problem."""
    lp = draws.stats["lp"]
    last = draws[:, -1].flat()[:, 0]
    broken = ~(np.isfinite(lp).all(axis=1) & np.isfinite(last).all(axis=1))
    frozen = np.zeros_like(broken)
    if draws.shape[1] >= 10:
        frozen = (draws[:, 0].flat()[:, 0] == last).all(axis=1)
        if "acceptance_rate" in draws.stats:  # a scale move changes the weights even if all else is rejected
            frozen |= draws.stats["acceptance_rate"].mean(axis=1) < 1e-3
    problems = [
        (broken, f"went NaN or infinite. {advice.not_finite}"),
        (frozen & ~broken, f"never moved. {advice.stuck}"),
        (
            _far_below(lp, ~broken & ~frozen),
            f"stayed far below the best chain in log density, probably in a worse optimum. {advice.far_below}",
        ),
    ]
    lines = [
        f"Chain{'s' * int(which.sum() > 1)} {', '.join(map(str, np.flatnonzero(which)))} {text}"
        for which, text in problems
        if which.any()
    ]
    rates = {
        "divergence_rate": (_DIVERGENT, f"diverged. {advice.divergent}"),
        "saturation_rate": (_SATURATED, "stopped at the deepest tree. Try a higher max_depth, or OrbitHMC."),
    }
    for name, (limit, text) in rates.items():
        if name in draws.stats and (rate := draws.stats[name].mean()) > limit:
            lines.append(f"After warm-up, {rate:.1%} of transitions {text}")
    if collapse := _collapse(draws, target, advice, troubled=bool(lines)):
        lines.insert(0, collapse)
    if lines:
        runtime.warn("\n".join(lines))


def _collapse(draws: Draws, target: Target, advice: Advice, *, troubled: bool) -> str | None:
    """Words for a learned noise that is next to nothing, or is small in a run with other problems."""
    rows, likelihood = target.density.rows, target.architecture.likelihood
    if rows is None or likelihood.classifies or likelihood.counts or "noise" in likelihood.known:
        return None
    last, spreads = draws[:, -1], rows.yt[:, : rows.count].std(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        variances = likelihood.variance(last.predict(rows.xt[: last.inputs, : rows.count].T), likelihood_values(last))
    least = np.sqrt(np.fmin.reduce(variances.reshape(-1, variances.shape[-1])))  # of each target
    shares, shared = least / np.where(spreads > 0, spreads, 1), "noise" in likelihood.learned
    if not shares.min() < (1e-2 if troubled else 1e-4 * shared):
        return None
    cause = f"If the targets have no noise, it collapses towards zero. {advice.no_noise}"
    if not shared:
        cause = f"That is at single rows. {advice.no_floor.format(floor=0.05 * spreads.min())}"
    return f"The learned noise fell to {shares.min():.1g} times the standard deviation of y. {cause}"


def _far_below(lp: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Chains whose mean log density is more than six within-chain standard deviations under the best."""
    below = np.zeros_like(usable)
    if usable.any() and lp.shape[1] >= 50:
        means, spread = lp[usable].mean(axis=1, dtype=float), np.median(lp[usable].std(axis=1, dtype=float))
        below[usable] = means < means.max() - 6 * spread
    return below
