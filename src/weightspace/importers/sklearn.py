"""scikit-learn's multilayer perceptrons."""

from typing import Any

import numpy as np
import scipy

from weightspace.base import checks
from weightspace.draws import Draws
from weightspace.importers.arrays import ASSUMED, Found, assemble, stacked
from weightspace.importers.check import Check
from weightspace.network import priors
from weightspace.network.likelihoods import Categorical, Likelihood


def from_sklearn(
    members: Any,
    *,
    likelihood: Likelihood | None = None,
    prior_scale: priors.Choice | None = None,
    check: Check | None = None,
) -> Draws:
    """An ensemble from fitted `MLPRegressor` or `MLPClassifier` objects, with their activation and column names.

    A classifier's output k is the logit of `classes_[k]`, also with two classes. A multilabel one
    gives a logit per label. `check` takes each member's `predict`, or a classifier's `predict_proba`.

    >>> from sklearn.neural_network import MLPRegressor
    >>> ws.from_sklearn([MLPRegressor(hidden_layer_sizes=(8,), activation="tanh").partial_fit(np.eye(3), np.ones(3))])
    Draws(1 × 1 (network); tanh 3-8-1)
    """
    members = list(members) if isinstance(members, list | tuple) else [members]
    found = stacked("members", [_read(f"members[{index}]", member) for index, member in enumerate(members)])
    first = members[0]
    for index, member in enumerate(members):
        if not np.array_equal(getattr(member, "classes_", []), getattr(first, "classes_", [])):
            raise ValueError(f"members[{index}] differs from members[0] in its classes")
    columns = {tuple(map(str, member.feature_names_in_)) for member in members if hasattr(member, "feature_names_in_")}
    if len(columns) > 1:
        raise ValueError(f"the members were fitted to different columns, or in different orders: {sorted(columns)}")
    found.fields = {"input_names": next(iter(columns), None)}
    if first.out_activation_ == "logistic" and first.n_outputs_ > 1:
        found.link = scipy.special.expit
    elif first.out_activation_ != "identity":
        likelihood = likelihood or Categorical(len(first.classes_))
    return assemble(found, None, ASSUMED, likelihood, prior_scale, False, check)


def _read(source: str, member: Any) -> Found:
    if not hasattr(member, "coefs_"):
        raise TypeError(
            f"{source} must be a fitted MLPRegressor or MLPClassifier, got {type(member).__name__}"
            " with no coefs_. Of a pipeline, pass the last step and transform x yourself"
        )
    checks.choice(f"the output activation of {source}", member.out_activation_, ("identity", "logistic", "softmax"))
    weights, biases = ([array[None, None] for array in part] for part in (member.coefs_, member.intercepts_))
    return Found(weights, biases, activation=member.activation)
