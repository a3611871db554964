"""From arrays to `Draws`: the last step of every importer."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from weightspace.base import checks, runtime
from weightspace.draws import Draws
from weightspace.importers import sources
from weightspace.importers.check import Check, Link, verify
from weightspace.network import activations, priors
from weightspace.network.likelihoods import Categorical, Gaussian, Likelihood

_LAYOUTS = ("in_out", "out_in")
_SYNONYMS = {"logistic": "sigmoid", "swish": "silu", "linear": "identity"}


class _Assumed(str):
    """An activation that the caller did not give."""


ASSUMED = _Assumed("relu")


@dataclass
class Found:
    """What an importer read. Arrays have the leading axes (chain, draw)."""

    weights: list[np.ndarray]
    biases: list[np.ndarray | None]
    noise: np.ndarray | None = None
    activation: activations.Choice | None = None  # if the source records it
    doubts: list[str] = field(default_factory=list)  # a check settles them, and otherwise they are a warning
    fields: dict[str, Any] = field(default_factory=dict)  # more of those of `Draws`
    link: Link = np.asarray  # what the tool applies to its outputs, a classifier's softmax apart


def from_arrays(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike | None] | None = None,
    *,
    layout: str = "in_out",
    activation: activations.Choice = ASSUMED,
    likelihood: Likelihood | None = None,
    noise: ArrayLike | None = None,
    prior_scale: priors.Choice | None = None,
    independent: bool = False,
    check: Check | None = None,
) -> Draws:
    """Networks from arrays with leading axes (chain, draw). One draw per chain is an ensemble.

    Float64 is kept, and half precision becomes float32.

    Args:
        weights: One array per layer, from input to output. A last layer with one output may be a vector.
        biases: One per layer, or None for a layer without. The bias of one output may be a scalar.
        layout: "in_out" if a layer computes `x @ w`, "out_in" if `w @ x`.
        activation: What follows each hidden layer, as in `Model`. With neither this nor `check`, a warning says
            that ReLU is assumed.
        likelihood: With `Categorical(2)`, one logit z becomes the two logits (−z/2, z/2).
        noise: Draws of the noise's standard deviation, (chain, draw) or (chain, draw, target).
        prior_scale: The standard deviation of a Gaussian prior on the weights and biases, as in `Model`.
        independent: Whether the draws are independent, as from a variational fit, and so no Markov chain.
        check: A few rows x, and the noise-free outputs that your own code gives for them, (chain, draw, row, output).
            A classifier's may be logits, probabilities or log-probabilities. If ours differ by over a thousandth of
            their range, a ValueError says which activation or layout would match.

    >>> ws.from_arrays([np.ones((4, 100, 3, 8)), np.ones((4, 100, 8))], [None, np.ones((4, 100))], activation="tanh")
    Draws(4 × 100 (chain); tanh 3-8-1)
    """
    pairs = paired(weights, biases)
    found = Found(
        [sources.real("weights", w) for w, _ in pairs],
        [None if b is None else sources.real("biases", b) for _, b in pairs],
        None if noise is None else sources.real("noise", noise),
    )
    return assemble(found, layout, activation, likelihood, prior_scale, independent, check)


def paired(weights: Sequence[Any], biases: Sequence[Any] | None) -> list[tuple[Any, Any]]:
    """Each layer's entries in a user's two lists."""
    for name, value in (("weights", weights), ("biases", [] if biases is None else biases)):
        if not isinstance(value, list | tuple):
            flat = f"; {sources.FLAT}" * (0 < getattr(value, "ndim", 0) < 4)
            raise TypeError(f"{name} must be a list with one entry per layer, got {type(value).__name__}{flat}")
    biases = [None] * len(weights) if biases is None else biases
    if not weights or len(weights) != len(biases):
        raise ValueError(f"weights has {len(weights)} layers and biases has {len(biases)}; use None for no bias")
    return list(zip(weights, biases, strict=True))


def stacked(name: str, members: Sequence[Found]) -> Found:
    """Several members' networks, one after another along the chain axis."""
    if not members:
        raise ValueError(f"{name} is empty")
    recorded = list(dict.fromkeys(member.activation for member in members if member.activation))
    if len(recorded) > 1:
        raise ValueError(f"the entries of {name} differ in their activation: {recorded}")
    arrays = [(member.weights, member.biases, member.noise) for member in members]
    shapes = jax.tree.map(np.shape, arrays)
    for index, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(f"{name}[{index}] has weights and biases {shape[:2]}, but {name}[0] has {shapes[0][:2]}")
    weights, biases, noise = jax.tree.map(lambda *parts: np.concatenate(parts), *arrays)
    doubts = dict.fromkeys(doubt for member in members for doubt in member.doubts)
    return Found(weights, biases, noise, next(iter(recorded), None), list(doubts))


def assemble(
    found: Found,
    layout: str | None,
    activation: activations.Choice,
    likelihood: Likelihood | None,
    prior_scale: priors.Choice | None,
    independent: bool,
    check: Check | None,
) -> Draws:
    """What was found, checked or else with one warning of all that is assumed. No `layout` means a certain "in_out"."""
    stated = "in_out" if layout is None else checks.choice("layout", layout, _LAYOUTS)
    settings = {"activation": _activation(found.activation, activation, check), "prior_scale": prior_scale}
    settings |= _noise(found.noise, likelihood) | found.fields | ({"kind": "independent"} if independent else {})

    def turned() -> dict[str, Draws]:
        other = _LAYOUTS[stated == "in_out"]
        with suppress(ValueError):
            if layout and not all(w.ndim == 3 or np.array_equal(w, w.mT) for w in found.weights):
                return {f"layout={other!r}": _draws(found, other, settings)}
        return {}

    try:
        draws = _draws(found, stated, settings)
    except ValueError as error:
        raise ValueError(". ".join([str(error), *(f"The shapes fit {other}" for other in turned())])) from None
    assumed = activation is ASSUMED and found.activation is None and bool(draws.hidden)
    if check is not None:
        verify(draws, check, turned(), found.link, " ".join(found.doubts))
    elif doubts := ["The activation is not recorded, and ReLU is assumed: pass activation=."] * assumed + found.doubts:
        runtime.warn(" ".join([*doubts, "To be sure of the network, pass check=(x, predictions)."]))
    return draws


def _activation(
    recorded: activations.Choice | None, given: activations.Choice, check: Check | None
) -> activations.Choice:
    if recorded is not None:
        meant = _SYNONYMS.get(recorded.lower(), recorded.lower()) if isinstance(recorded, str) else recorded
        known = not isinstance(meant, str) or meant in activations.NAMED
        if known and (given is ASSUMED or given == meant):
            return meant
        if check is None:
            advice = f"pass activation={meant!r}" if known else f"ours are {', '.join(activations.NAMED)}, LeakyReLU"
            raise ValueError(f"the source declares the activation {recorded!r}: {advice}. Only check= overrules it")
    return str(given) if given is ASSUMED else given


def _noise(noise: np.ndarray | None, likelihood: Likelihood | None) -> dict[str, Any]:
    if noise is None:
        return {"likelihood": likelihood}
    if isinstance(likelihood, Likelihood) and "noise" not in likelihood.hyperpriors:
        raise ValueError(f"noise is given, but {likelihood} has no noise of its own")
    if not np.isfinite(noise).all():
        raise ValueError("noise holds NaN or infinity")
    if np.any(noise <= 0):
        raise ValueError("noise must be positive: it is a standard deviation, not its logarithm")
    each = _vector("noise", noise, int(np.prod(noise.shape[2:])))
    return {"likelihood": likelihood or Gaussian(), "noise": np.array(each)}


def _draws(found: Found, layout: str, settings: Mapping[str, Any]) -> Draws:
    weights = [_matrix(i, w, i == len(found.weights) - 1, layout) for i, w in enumerate(found.weights)]
    for i, (w, after) in enumerate(itertools.pairwise(weights)):
        if w.shape[3] != after.shape[2]:
            raise ValueError(
                f"the layers do not chain: with layout={layout!r}, weights[{i}] has {w.shape[3]} outputs but"
                f" weights[{i + 1}] has {after.shape[2]} inputs. Check the layout, and the order of the layers"
            )
    biases = [b if b is None else _vector(f"biases[{i}]", b, weights[i].shape[3]) for i, b in enumerate(found.biases)]
    chains, length, _, outputs = weights[-1].shape
    defaults: dict[str, Any] = {"kind": "chain" if length > 1 else "ensemble" if chains > 1 else "network"}
    if settings["likelihood"] == Categorical(2) and outputs == 1:
        weights[-1], biases[-1] = jax.tree.map(lambda a: np.concatenate([-a, a], -1) / 2, (weights[-1], biases[-1]))
        defaults["transforms"] = ("two logits",)
    dtype = np.result_type(*weights)
    copies = jax.tree.map(lambda a: np.array(a, dtype, order="C"), (tuple(weights), tuple(biases)))
    return Draws(*copies, **defaults | dict(settings))


def _matrix(index: int, w: np.ndarray, last: bool, layout: str) -> np.ndarray:
    if w.ndim == 3 and last:
        return w[..., None]
    if w.ndim != 4:
        raise ValueError(
            f"weights[{index}] has shape {w.shape}, but needs axes (chain, draw) and then a matrix."
            " For one chain pass w[None]; for an ensemble, w[:, None]; for a single input, add its axis"
        )
    return w if layout == "in_out" else w.mT


def _vector(name: str, array: np.ndarray, size: int) -> np.ndarray:
    if array.ndim < 2 or [n for n in array.shape[2:] if n != 1] != ([size] if size != 1 else []):
        raise ValueError(f"{name} has shape {array.shape}, but needs axes (chain, draw) and then {size} value(s)")
    return array.reshape(*array.shape[:2], size)
