"""A verdict on a run, beside what R-hat says of its weights and what the prior says of their scales."""

from collections import UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from weightspace.analysis.canonical import canonical
from weightspace.analysis.convergence import bulk_ess, rhat
from weightspace.analysis.estimates import Estimate
from weightspace.analysis.verdict import Verdict, judge, judge_predictions
from weightspace.base import checks, data
from weightspace.base.tables import Report, Table
from weightspace.draws.advice import Advice
from weightspace.draws.caveats import SCALES_REDRAWN
from weightspace.draws.draws import Draws, activation_of, fixed_scales, sides
from weightspace.draws.fits import Estimator, fit_of, is_fitted_object

_RAW, _IDENTIFIABLE = "raw weights", "identifiable weights"
_CHEAP = 10**7  # values that can be ranked in a second or two


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Report):
    """A verdict on a run.

    Attributes:
        converged: Whether the chains agree on the predictions. False also where that cannot be told.
        suspects: The chains that stand out, if it has not converged.
        verdict: The same in words, with advice, and with any reason to distrust chains that agree.
        rhat: By name, a vector of R-hats for the "raw weights", "identifiable weights" (with the symmetries removed),
            "predictions" and what the likelihood learns, such as "noise".
            NaN marks a constant. Empty if nothing can be computed.
            Where those of the weights are costly, they are computed on first use and not printed before.
        ess: The bulk effective sample size of the same entries.
        balance: Per hidden layer, E[‖in‖² − ‖out‖²] less what the prior implies, where that is a test. Under a
            prior scale per layer, ‖out‖² is first multiplied by (τ_in / τ_out)².
        notes: The outcome of the balance identity.
        agreeing: The share of the rows watched at which the chains agree, if they could be compared.
        more_draws: About how many more draws per chain it takes, if the advice is to run longer.
    """

    converged: bool
    suspects: tuple[int, ...]
    verdict: str
    rhat: Mapping[str, np.ndarray] = field(default_factory=dict)
    ess: Mapping[str, np.ndarray] = field(default_factory=dict)
    balance: tuple[Estimate, ...] = ()
    notes: tuple[str, ...] = ()
    agreeing: float | None = checks.added(None)
    more_draws: int | None = checks.added(None)

    def _table(self) -> Table:
        rows = []
        for name in self.rhat.ready() if isinstance(self.rhat, _OnDemand) else self.rhat:
            varies = ~np.isnan(self.rhat[name])
            if varies.any():
                r, ess = self.rhat[name][varies], self.ess[name][varies]
                cells = f"{np.median(r):.3f}", f"{r.max():.3f}", f"{np.median(ess):.0f}", f"{ess.min():.0f}"
                rows.append((name, *cells))
        return Table(self.verdict, ("", "median R-hat", "worst R-hat", "median ESS", "worst ESS"), rows, self.notes)


def diagnose(draws: Draws | Estimator | ArrayLike, x: ArrayLike | None = None) -> Diagnosis:
    """Judge chains by their predictions, which no symmetry of the weights changes.

    Pass `Draws` or a fitted estimator, and inputs `x`. About 256 predictions are then watched, on rows picked at random
    with a fixed seed, and whatever the likelihood learns, such as the noise. Or pass as `draws` any model's
    predictions, (chain, draw, row[, output]): all are watched.

    The run has converged if each has a bulk ESS of 100, and of 2.5 per chain, and the chains differ by no more
    than chance explains. Like any such check, it cannot see a mode that every chain missed, or a bias that they
    share. The verdict names divergences, an unadjusted sampler and a common start; they leave `converged` as it is.

    To remove splitting from the identifiable weights too, diagnose `compress(draws, x)`.

    >>> draws = ws.Model(hidden=(4,)).prior(inputs=3, chains=4, draws=1000, key=0)
    >>> ws.diagnose(draws, np.eye(3)).converged
    True
    >>> ws.diagnose(draws.predict(np.eye(3)) * np.array([1, 1, 1, 5])[:, None, None, None]).suspects
    (3,)
    """
    if not is_fitted_object(draws):
        return _diagnosis(judge_predictions(_read_predictions(draws, x), Advice()))
    if x is None:
        raise TypeError("x is missing: diagnose judges chains by their predictions on some inputs")
    fit = fit_of(draws)
    draws, verdict = fit.draws, judge(fit.draws, fit.inputs(x), fit.advice)
    if not verdict.chains:
        return _diagnosis(verdict)
    draws = draws if len(verdict.chains) == draws.shape[0] else draws[list(verdict.chains)]
    weights = _Weights(draws)
    r = _OnDemand(weights.later(rhat) | dict(verdict.rhat))
    ess = _OnDemand(weights.later(bulk_ess) | dict(verdict.ess))
    cheap = [name for name, cost in weights.costs().items() if cost <= _CHEAP]
    for name in cheap:
        r.compute(name)
        ess.compute(name)
    text = verdict.text
    if verdict.converged and _RAW in cheap and np.any(r[_RAW] > max(1.05, 1.04 * np.nanmax(r["predictions"]))):
        text += " The raw weights differ in ways that these predictions do not show."
    gaps, notes = _balance_identity(draws)
    return replace(_diagnosis(verdict), verdict=text, rhat=r.settled(), ess=ess.settled(), balance=gaps, notes=notes)


def _diagnosis(v: Verdict) -> Diagnosis:
    return Diagnosis(v.converged, v.suspects, v.text, v.rhat, v.ess, agreeing=v.agreeing, more_draws=v.more_draws)


def _read_predictions(values: Any, x: ArrayLike | None) -> np.ndarray:
    if x is not None:
        raise TypeError(
            f"with x, draws must be a Draws or a fitted estimator, got {type(values).__name__}."
            " Pass predictions without x"
        )
    axes = [str(name) for name in getattr(values, "dims", ())]
    if {"chain", "draw"} & set(axes) and axes[:2] != ["chain", "draw"]:
        raise ValueError(f"predictions must have the axes (chain, draw, row[, output]), got {tuple(axes)}")
    array = data.floating("predictions", values)
    if array.ndim not in (3, 4) or array.size == 0:
        raise ValueError(f"predictions must have shape (chain, draw, row[, output]), got {array.shape}")
    return array.reshape(*array.shape[:3], -1)


class _OnDemand(UserDict):
    """Arrays by name. A function stands for the array that it returns, until that is asked for."""

    def __getitem__(self, name: str) -> np.ndarray:
        self.compute(name)
        return self.data[name]

    def compute(self, name: str) -> None:
        if callable(self.data[name]):
            self.data[name] = self.data[name]()

    def settled(self) -> Mapping[str, np.ndarray]:
        """A plain dict, if nothing is left to compute."""
        return self.data if len(self.ready()) == len(self) else self

    def ready(self) -> list[str]:
        return [name for name, value in self.data.items() if not callable(value)]


@dataclass
class _Weights:
    """The statistics of the weights, which no verdict needs."""

    draws: Draws

    @cached_property
    def _identifiable(self) -> Draws:
        return canonical(self.draws)

    def _measure(self, statistic: Callable[[ArrayLike], np.ndarray], name: str) -> np.ndarray:
        return statistic((self.draws if name == _RAW else self._identifiable).flat())

    def later(self, statistic: Callable[[ArrayLike], np.ndarray]) -> dict[str, Callable[[], np.ndarray]]:
        return {name: partial(self._measure, statistic, name) for name in (_RAW, _IDENTIFIABLE)}

    def costs(self) -> dict[str, int]:
        """Roughly, in values ranked."""
        values, count = sum(w.size for w in self.draws.weights), self.draws.shape[0] * self.draws.shape[1]
        return {_RAW: values, _IDENTIFIABLE: values + count * sum(500 + width**2 for width in self.draws.hidden)}


def _balance_identity(draws: Draws) -> tuple[tuple[Estimate, ...], tuple[str, ...]]:
    """E[‖in‖²/τ_in² − ‖out‖²/τ_out²] = d_in − d_out for every unit that rescales, whatever the data."""
    scales = fixed_scales(draws)
    holds = activation_of(draws).rescales and draws.scale_free and set(draws.transforms) <= {"permute", "align"}
    if scales is None or not holds or draws.kind == "prior" or SCALES_REDRAWN in draws.caveats:
        return (), ()
    gaps, notes = [], []
    for layer in range(len(draws.hidden)):
        into, out = sides(draws, layer)
        tau_in, tau_out = scales[layer : layer + 2]
        law = (into.shape[3] - out.shape[3]) * tau_in**2
        units = np.sum(into**2, axis=3) - (tau_in / tau_out) ** 2 * np.sum(out**2, axis=3)
        series = units.mean(axis=2, dtype=float)
        ess = np.fmin(bulk_ess(series), series.size)
        gap = Estimate(series.mean() - law, series.std(ddof=1) / np.sqrt(ess), ess)
        outcome = "holds" if ess >= 20 else "is untested: the scales mix too slowly"
        if not gap.agrees(0.0):
            outcome = "fails: the scales have not mixed, or the prior is another"
        found = replace(gap, value=series.mean())
        gaps.append(gap)
        notes.append(f"The balance identity in hidden layer {layer} ({found} against {law:g}) {outcome}.")
    return tuple(gaps), tuple(notes)
