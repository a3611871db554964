"""Judge chains by their predictions alone, and say what to do next. Nothing here aligns weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from weightspace.analysis import agreement
from weightspace.analysis.batches import some_rows
from weightspace.draws.advice import Advice
from weightspace.draws.caveats import ONE_START, UNADJUSTED
from weightspace.draws.draws import Draws, hyperparameters_of, likelihood_of

_PREDICTIONS = 256  # about how many are watched
_LEAST_DRAWS, _LEAST_ESS, _LEAST_ESS_PER_CHAIN = 20, 100, 2.5
_CAVEATS = {
    UNADJUSTED: "The sampler has no Metropolis test, so chains can agree and all be biased. That bias is unchecked:"
    " compare with a smaller step size or an exact sampler.",
    ONE_START: "All chains began at one network, so their agreement is weak evidence: they can all miss other modes.",
}
_COLLAPSE = "The learned noise is tiny. If the targets have no noise, it collapses towards zero."
_INDEPENDENT = (
    "independent draws mix trivially, and that says nothing of how near their distribution is to the posterior."
    " Compare their predictions with a sampler's"
)


@dataclass(frozen=True)
class Verdict:
    """The part of a `Diagnosis` that needs no weights. If neither `converged` nor `failed`, one cannot tell."""

    text: str
    converged: bool = False
    failed: bool = False
    suspects: tuple[int, ...] = ()
    rhat: Mapping[str, np.ndarray] = field(default_factory=dict)
    ess: Mapping[str, np.ndarray] = field(default_factory=dict)
    chains: tuple[int, ...] = ()  # those that `rhat` and `ess` cover
    agreeing: float | None = None
    more_draws: int | None = None


def judge(draws: Draws, x: np.ndarray, advice: Advice) -> Verdict:
    """The verdict on `draws` at about 256 predictions. `x` has been through `read_inputs`."""
    if draws.kind in ("ensemble", "network"):
        return _cannot_tell("an ensemble or a single network is not a Markov chain, so it has no R-hat or ESS")
    if draws.kind == "independent":
        return _cannot_tell(_INDEPENDENT)
    x = some_rows(x, max(32, _PREDICTIONS // draws.outputs))
    with np.errstate(invalid="ignore", over="ignore"):
        predictions = likelihood_of(draws).observed(draws.predict(x))
    verdict = judge_predictions(predictions, advice, draws)
    sentences = [verdict.text, advice.go_on(draws, verdict.more_draws) if verdict.more_draws else ""]
    sentences += _caveats(draws, advice)
    noise = hyperparameters_of(draws).get("noise") if "noise" in likelihood_of(draws).learned else None
    if (
        not verdict.converged
        and noise is not None
        and np.any(noise < 0.01 * predictions[0, -1].std(axis=0)[None, None])
    ):
        sentences += [_COLLAPSE, advice.no_noise]
    return replace(verdict, text=" ".join(filter(None, sentences)))


def judge_predictions(predictions: np.ndarray, advice: Advice, draws: Draws | None = None) -> Verdict:
    """The verdict on (chain, draw, row, output), which `draws` made if they are given."""
    chains, length, rows, _ = predictions.shape
    if length < _LEAST_DRAWS:
        return _cannot_tell(f"there are {length} draws per chain, and R-hat and ESS need {_LEAST_DRAWS}")
    values = predictions.reshape(chains, length, -1)
    places = {"predictions": slice(values.shape[2])}
    own = hyperparameters_of(draws) if draws else {}
    for name in likelihood_of(draws).hyperpriors if draws else ():
        if name in own and np.any(own[name] != own[name][0, 0]):
            places[name] = slice(values.shape[2], values.shape[2] + own[name].shape[2])
            values = np.concatenate([values, own[name]], axis=2)
    finite, moved = _signs_of_life(values, draws)
    stalled = agreement.stalled(moved) & finite
    frozen = stalled & ~moved.any(axis=1)
    faults = {"went NaN": ~finite, "never moved": frozen, "stood still for much of the run": stalled & ~frozen}
    broken = " and ".join(f"{_named(which)} {fault}" for fault, which in faults.items() if which.any())
    failure = Verdict(f"Not converged: {broken}.", failed=True, suspects=_indices(~finite | stalled))
    usable = finite & ~frozen
    if not usable.any():
        return failure
    values = values[usable]
    found = agreement.compare(values)
    if broken:
        left_out = "" if usable.all() else f" The table leaves out {_named(~usable)}."
        remedy = advice.stuck if finite.all() else advice.not_finite
        verdict = replace(failure, text=f"{failure.text} {remedy}{left_out}")
    elif _only_rounding(predictions, draws) or np.isnan(found.rhat).all():
        verdict = _cannot_tell("the predictions are constant to rounding, so their R-hat and ESS mean nothing")
    else:
        verdict = _weigh(values, found, places["predictions"], rows, advice, draws)
    rhat, ess = ({name: array[place] for name, place in places.items()} for array in (found.rhat, found.ess))
    return replace(verdict, rhat=rhat, ess=ess, chains=_indices(usable))


def _signs_of_life(values: np.ndarray, draws: Draws | None) -> tuple[np.ndarray, np.ndarray]:
    """Whether each chain stayed finite, and whether it moved at each step. Weights can move unseen."""
    arrays = [values, *(draws.weights if draws else ())]
    arrays = [a.reshape(*values.shape[:2], -1) for a in arrays]
    finite = np.all([np.isfinite(a).all(axis=(1, 2)) for a in arrays], axis=0)
    moved = np.any([(a[:, 1:] != a[:, :-1]).any(axis=2) for a in arrays[bool(draws) :]], axis=0)
    return finite, moved


def _only_rounding(f: np.ndarray, draws: Draws | None) -> bool:
    precision = np.finfo(draws.weights[0].dtype if draws else f.dtype).eps
    return bool(np.ptp(f, axis=(0, 1)).max() <= 16 * precision * abs(f).max())


def _weigh(
    values: np.ndarray, found: agreement.Comparison, place: slice, rows: int, advice: Advice, draws: Draws | None
) -> Verdict:
    chains = len(values)
    needed = max(_LEAST_ESS, _LEAST_ESS_PER_CHAIN * chains)
    bad = found.apart | (found.ess < needed)
    if chains == 1:
        halves = "disagree, or are too short" if bad.any() else "agree"
        verdict = _cannot_tell(f"one chain has no other to be compared with. Its halves {halves}")
        return replace(verdict, failed=bool(bad.any()))
    if not bad.any():
        return Verdict("Converged: the chains agree on the predictions.", converged=True, agreeing=1.0)

    sizes = agreement.offsets(values[..., ~np.isnan(found.rhat)])
    suspects = found.wild if found.wild.any() else agreement.standing_out(sizes)
    worst = np.nanmin(found.ess)
    if suspects.any():
        size = np.format_float_positional(sizes[suspects].max(), precision=2, fractional=False, trim="-")
        about = "about" if suspects.sum() == 1 else "up to"
        cause = f"the predictions of {_named(suspects)} are off by {about} {size} posterior standard deviations"
    elif found.apart.any():
        cause = "the chains differ by more than chance"
    else:
        cause = f"the worst effective sample size is {worst:.0f}, and a verdict needs {needed:.0f}"
    good_rows = int(np.sum(~bad[place].reshape(rows, -1).any(axis=1)))
    share = f"The chains agree on {good_rows} of the {rows} rows watched ({good_rows / rows:.1%})."

    remedy, more = _remedy(values, found, needed, advice, draws)
    text = f"Not converged: {cause}. {share} {remedy}"
    return Verdict(text, failed=True, suspects=_indices(suspects), agreeing=good_rows / rows, more_draws=more)


def _remedy(
    values: np.ndarray, found: agreement.Comparison, needed: float, advice: Advice, draws: Draws | None
) -> tuple[str, int | None]:
    """What to try, and how many more draws if that is the advice. `needed` is the least ESS."""
    disputed, gap = values[..., found.apart], _log_density_gap(draws)
    if agreement.moving_together(values[..., found.apart | (found.ess < needed)]):
        return f"They all drift the same way. {advice.drifting}", None
    if gap or found.wild.any() or (disputed.size and agreement.settled_apart(disputed)):
        cause = f"They seem to sit in separate modes{gap}, which a longer run is unlikely to join."
        return f"{cause} Try a wider network, or more chains to see which modes recur.", None
    factor = max(2, math.ceil(1.5 * needed / np.nanmin(found.ess)))  # with a margin, as the worst ESS is noisy
    return f"They seem to mix slowly: run about {factor} times as long.", (factor - 1) * values.shape[1]


def _log_density_gap(draws: Draws | None) -> str:
    """Words for chains whose log densities hardly overlap, if there are any."""
    if not draws or "lp" not in draws.stats or not np.isfinite(lp := draws.stats["lp"].astype(float)).all():
        return ""
    means = lp.mean(axis=1)
    if np.ptp(means) <= 2 * scipy.stats.norm.isf(0.01 / len(lp)) * np.median(lp.std(axis=1)):
        return ""
    return f" (chain {means.argmax()} has a mean log density {np.ptp(means):.0f} above that of chain {means.argmin()})"


def _caveats(draws: Draws, advice: Advice) -> list[str]:
    sentences = [words for caveat, words in _CAVEATS.items() if caveat in draws.caveats]
    if (rate := np.mean(draws.stats.get("divergence_rate", 0.0))) > 0:
        ending = f", so all chains may miss the same region. {advice.divergent}" if rate > 0.01 else "."
        sentences.insert(0, f"Of the transitions, {100 * rate:.3g}% diverged{ending}")
    return sentences


def _cannot_tell(cause: str) -> Verdict:
    return Verdict(f"Cannot tell: {cause}.")


def _indices(which: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(which).tolist())


def _named(which: np.ndarray) -> str:
    chains = _indices(which)
    more = f" and {len(chains) - 8} more" if len(chains) > 8 else ""
    return f"chain{'s' * (len(chains) > 1)} {', '.join(map(str, chains[:8]))}{more}"
