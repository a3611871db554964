"""Draws in the groups, and under the names, that ArviZ expects."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from weightspace.base import runtime

_LEADING = ("chain", "draw")
_AXES = {"input_scale": "input", "weight_scale": "layer", "bias_scale": "hidden_layer"}  # the others are per target
Variable = tuple[tuple[str, ...], np.ndarray]


def posterior(
    weights: Sequence[np.ndarray], biases: Sequence[np.ndarray | None], hyperparameters: Mapping[str, np.ndarray]
) -> xr.Dataset:
    axes = ["input", *(f"hidden{i}" for i in range(1, len(weights))), "output"]
    variables: dict[str, Variable] = {}
    for i, (w, b) in enumerate(zip(weights, biases, strict=True), start=1):
        variables[f"w{i}"] = ((*_LEADING, axes[i - 1], axes[i]), w)
        if b is not None:
            variables[f"b{i}"] = ((*_LEADING, axes[i]), b)
    for name, values in hyperparameters.items():
        variables[name] = ((*_LEADING, _AXES.get(name, "target"))[: values.ndim], values)
    return _numbered(variables)


def sample_stats(stats: Mapping[str, np.ndarray]) -> xr.Dataset:
    """`stats`, and `diverging`: whether any transition since the last kept draw diverged."""
    derived = {"diverging": stats["divergence_rate"] > 0} if "divergence_rate" in stats else {}
    return _numbered({name: (_LEADING, values) for name, values in {**derived, **stats}.items()})


def add_observations(tree: xr.DataTree, y: np.ndarray, chunks: Iterable[tuple[int, slice, slice, np.ndarray]]) -> None:
    """Add y, as (row, target), and the log likelihood of each row, from the `chunks` of `log_likelihoods`."""
    shape = (*tree["posterior"]["w1"].shape[:2], len(y))
    runtime.fits_in_memory("The log likelihood", 8 * np.prod(shape, dtype=float), "Pass fewer draws: draws[:, ::10].")
    each = np.empty(shape)
    for chain, some, rows, chunk in chunks:
        each[chain, some, rows] = chunk
    tree["log_likelihood"] = _numbered({"y": ((*_LEADING, "row"), each)})
    tree["observed_data"] = _numbered({"y": (("row",), y[:, 0]) if y.shape[1] == 1 else (("row", "target"), y)})


def as_installed(tree: xr.DataTree) -> Any:
    """ArviZ 1 works on the tree itself, and earlier versions on a class of their own."""
    try:
        import arviz
    except ModuleNotFoundError:
        return tree
    return arviz.InferenceData.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _numbered(variables: Mapping[str, Variable]) -> xr.Dataset:
    data = xr.Dataset(variables)
    return data.assign_coords({axis: np.arange(size) for axis, size in data.sizes.items()})
