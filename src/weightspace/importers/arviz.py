"""ArviZ's groups of named variables, as NumPyro, PyMC, Pyro, Stan and this package fill them."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from weightspace.base import runtime
from weightspace.draws import Draws, storage
from weightspace.importers import names, sources
from weightspace.importers.arrays import ASSUMED, assemble, paired
from weightspace.importers.check import Check
from weightspace.network import activations, priors
from weightspace.network.likelihoods import Likelihood

_LEADING = ("chain", "draw")
_STATS = {"diverging": "divergence_rate"} | {name: name for name in ("divergence_rate", "lp", "energy")}


def from_arviz(
    path_or_data: Any,
    *,
    weights: names.Weights,
    biases: names.Biases | None = None,
    noise: names.Entry | None = None,
    layout: str = "in_out",
    activation: activations.Choice = ASSUMED,
    likelihood: Likelihood | None = None,
    prior_scale: priors.Choice | None = None,
    independent: bool = False,
    check: Check | None = None,
) -> Draws:
    """Draws from a netCDF file, an `InferenceData`, a `DataTree` or their posterior group.

    `weights`, `biases` and `noise` name variables, in order from input to output, and a tuple of names joins output
    heads. A function of the posterior group may stand for any name. The rest is as in `from_arrays`. Chains and
    draws are renumbered from 0. Of `sample_stats`, the divergences, `lp` and `energy` are kept.

    >>> ws.Model(hidden=(4,), activation="tanh").prior(inputs=3, chains=2, draws=10).save(folder / "fit.nc")
    >>> ws.from_arviz(folder / "fit.nc", weights=["w1", lambda p: p["w2"] / 2], biases=["b1", "b2"], noise="noise")
    Draws(2 × 10 (chain); tanh 3-4-1)
    """
    source = _open(path_or_data)
    group = getattr(source, "posterior", source)
    if not isinstance(group, xr.Dataset | xr.DataTree) or "draw" not in group.dims:
        advice = "; arrays by name go to from_params" * isinstance(source, Mapping | list)
        raise ValueError(f"path_or_data ({type(source).__name__}) has no posterior group with a draw dimension{advice}")
    posterior = _with_chains(group)
    found = names.read_named(lambda *which: _variable(posterior, *which).values, weights, biases, noise, layout)
    for index in _transposed(posterior, weights, biases, layout):
        found.weights[index] = found.weights[index].mT
        found.doubts += [
            f"The dimension names show that weights[{index}] has the other layout, so it is transposed."
            " To take it as it is, give a function that returns its .values."
        ]
    if biases is None:
        shapes = {str(k): v.shape[2:] for k, v in posterior.items() if k not in (*weights, noise) and "draw" in v.dims}
        found.doubts += names.forgotten_biases(found, layout, shapes)
    own = _own_description(source)
    found.activation = own.get("activation") or group.attrs.get("activation") or source.attrs.get("activation")
    found.fields = {name: own[name] for name in ("caveats", "scale_free", "transforms") if name in own}
    found.fields |= {"stats": _stats(source, posterior)}
    if own and list(weights) == [f"w{index + 1}" for index in range(own["layers"])]:
        found.fields |= {name: own.get(name) for name in ("input_names", "target_names", "column_target")}
        found.fields["hyperparameters"] = {name: posterior[name].values for name in own["hyperparameters"]}
        likelihood = likelihood or own["likelihood"]
    independent = independent or own.get("kind") == "independent"
    return assemble(found, layout, activation, likelihood, prior_scale, independent, check)


def _open(source: Any) -> Any:
    first = source[0] if isinstance(source, list | tuple) and source else source
    if not isinstance(first, str | os.PathLike):
        return source
    advice = sources.LOADERS.get(Path(first).suffix, "") if Path(first).suffix != ".nc" else ""
    if first is not source:
        raise TypeError(f"path_or_data must be one file, not a list. {advice}".strip())
    try:
        return storage.read_tree(source)
    except ValueError as error:
        raise ValueError(f"{source} is not a netCDF file. {advice}" if advice else str(error)) from None


def _with_chains(group: xr.Dataset | xr.DataTree) -> xr.Dataset:
    dataset = group.to_dataset() if isinstance(group, xr.DataTree) else group
    return (dataset if "chain" in dataset.dims else dataset.expand_dims("chain")).transpose(*_LEADING, ...)


def _variable(posterior: xr.Dataset, argument: str, entry: names.Entry) -> xr.DataArray:
    """As (chain, draw, ...)."""
    if not callable(entry) and (not isinstance(entry, str) or entry not in posterior.data_vars):
        present = ", ".join(map(repr, posterior.data_vars))
        raise ValueError(f"{argument} names {entry!r}, but the posterior holds {present}")
    array = entry(posterior) if callable(entry) else posterior[entry]
    if not isinstance(array, xr.DataArray):
        return xr.DataArray(sources.real(argument, array))
    missing = {axis: posterior.sizes[axis] for axis in _LEADING if axis not in array.dims}
    array = array.expand_dims(missing).transpose(*_LEADING, ...)
    return array.copy(data=sources.real(argument, array.values))


def _transposed(posterior: xr.Dataset, weights: names.Weights, biases: names.Biases | None, layout: str) -> list[int]:
    """The square weights whose dimension names, shared with their neighbours, fit only the other layout."""

    def dims(entry: Any) -> Sequence[Hashable]:
        return _variable(posterior, "", entry).dims[2:] if isinstance(entry, str) or callable(entry) else ()

    turned, before = [], None
    for index, (weight, bias) in enumerate(paired(weights, biases)):
        if len(own := dims(weight)) != 2 or not set(own) <= set(posterior.dims):
            before = None
            continue
        into, out = own if layout == "in_out" else own[::-1]
        after = set(dims(bias)) & set(own) or set(dims([*weights, None][index + 1]))
        as_stated = into == before or out in after
        if posterior.sizes[into] == posterior.sizes[out] and not as_stated and (out == before or into in after):
            turned.append(index)
            out = into
        before = out
    return turned


def _stats(source: Any, posterior: xr.Dataset) -> dict[str, np.ndarray]:
    group = getattr(source, "sample_stats", None)
    if not isinstance(group, xr.Dataset | xr.DataTree) or "draw" not in group.dims:
        return {}
    stats = _with_chains(group)
    kept = [name for name in _STATS if name in stats and set(stats[name].dims) == set(_LEADING)]
    if kept and any(stats.sizes[axis] != posterior.sizes[axis] for axis in _LEADING):
        runtime.warn("sample_stats has other chains or draws than the posterior, so its divergences are left out.")
        return {}
    return {_STATS[name]: stats[name].values.astype(float) for name in kept}


def _own_description(source: Any) -> dict[str, Any]:
    """What this package recorded, if it wrote the source."""
    if source.attrs.get("format") != storage.FORMAT:
        return {}
    return storage.described(source.attrs)
