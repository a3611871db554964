"""Say which chains went wrong, and what to try."""

import numpy as np

from weightspace.base import runtime
from weightspace.draws import Draws
from weightspace.targets.target import Target

_RATES = {
    "divergence_rate": (0.02, "diverged. Try a higher target_acceptance or a longer warmup."),
    "saturation_rate": (0.1, "stopped at the deepest tree. Try a higher max_depth, or OrbitHMC."),
}


def report(draws: Draws, target: Target) -> None:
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
        (broken, "went NaN or infinite. Try a smaller step_size, or standardise the data."),
        (frozen & ~broken, "never moved. Try a longer warmup, another init, or standardised data."),
        (
            _far_below(lp, ~broken & ~frozen),
            "stayed far below the best chain in log density, probably in a worse optimum."
            " Try starts from optimize with more restarts, a wider network or a longer warmup.",
        ),
    ]
    lines = [
        f"Chain{'s' * int(which.sum() > 1)} {', '.join(map(str, np.flatnonzero(which)))} {text}"
        for which, text in problems
        if which.any()
    ]
    for name, (limit, text) in _RATES.items():
        if name in draws.stats and (rate := draws.stats[name].mean()) > limit:
            lines.append(f"After warm-up, {rate:.1%} of transitions {text}")
    if collapse := _collapse(draws, target, troubled=bool(lines)):
        lines.insert(0, collapse)
    if lines:
        runtime.warn("\n".join(lines))


def _collapse(draws: Draws, target: Target, *, troubled: bool) -> str | None:
    """Words for a learned noise that is next to nothing, or is small in a run with other problems."""
    rows, likelihood = target.density.rows, target.architecture.likelihood
    if rows is None or likelihood.classifies or likelihood.known_noise:
        return None
    last, spread = draws[:, -1], rows.yt[:, : rows.count].std(axis=1).max()
    if last.noise is not None:
        noises = last.noise
        advice = (
            "If the targets have no noise it collapses towards zero, and no setting of the sampler helps:"
            " give it, as in Gaussian(0.01)."
        )
    elif troubled:
        with np.errstate(invalid="ignore", over="ignore"):
            noises = likelihood.spread(last.predict(rows.xt[: last.inputs, : rows.count].T), None)
        advice = f"That is at single rows. Give it a floor, as in Heteroscedastic(floor={0.05 * spread:.1g})."
    else:
        return None
    least = np.fmin.reduce(np.ravel(noises))
    if not least < (1e-2 if troubled else 1e-4) * (spread or 1.0):
        return None
    return f"The learned noise fell to {least:.1g}, where y has a standard deviation of {spread:.2g}. {advice}"


def _far_below(lp: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Chains whose mean log density is more than six within-chain standard deviations under the best."""
    below = np.zeros_like(usable)
    if usable.any() and lp.shape[1] >= 50:
        means, spread = lp[usable].mean(axis=1, dtype=float), np.median(lp[usable].std(axis=1, dtype=float))
        below[usable] = means < means.max() - 6 * spread
    return below
