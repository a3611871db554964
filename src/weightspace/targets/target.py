"""The samplers' face of a posterior: its density, and the way between `Params` and `Draws`."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import jax
import numpy as np

from weightspace.base import checks, data, runtime
from weightspace.draws.draws import Draws, check_activation, hyperparameters_of, to_layers
from weightspace.network import activations, priors
from weightspace.network.layers import Params, unpack
from weightspace.network.likelihoods import Likelihood
from weightspace.targets.density import Density

Tree = TypeVar("Tree")


@dataclass(frozen=True)
class Architecture:
    """A `Model` once its inputs and outputs are known."""

    sizes: tuple[int, ...]
    bias: bool
    activation: activations.Choice
    likelihood: Likelihood
    prior_scale: priors.Choice
    input_names: data.Names | None = None
    target_names: data.Names | None = None
    column_target: bool = False

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Of the packed layers."""
        return [(fan_in + self.bias, fan_out) for fan_in, fan_out in pairwise(self.sizes)]

    @property
    def parameters(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    @property
    def prior(self) -> priors.Prior:
        return priors.prior_for(self.prior_scale, self.sizes, self.bias)

    @property
    def targets(self) -> int:
        return self.sizes[-1] // self.likelihood.outputs_per_target

    def usual_hyperparameters(self, lead: tuple[int, ...]) -> tuple[dict[str, np.ndarray], ...]:
        """The logarithms at which a search begins, for `Params.likelihood` and `Params.prior`."""
        own = {name: np.full(self.targets, np.log(prior.typical)) for name, prior in self.likelihood.learned.items()}
        return jax.tree.map(lambda log: np.tile(log, (*lead, 1)), (own, self.prior.start()))

    def to_draws(self, params: Params, **description: Any) -> Draws:
        """`params` has leading axes (chain, draw), and `description` holds other fields of `Draws`."""
        values = {name: np.exp(log) for name, log in {**params.likelihood, **params.prior}.items()}
        return Draws(
            *unpack(params.layers, [self.bias] * len(params.layers)),
            activation=self.activation,
            likelihood=self.likelihood,
            noise=values.pop("noise", None),
            hyperparameters=values,
            column_target=self.column_target,
            prior_scale=self.prior_scale,
            input_names=self.input_names,
            target_names=self.target_names,
            **description,
        )

    def to_params(self, name: str, draws: Draws) -> Params:
        self.check_like(name, draws)
        stored = hyperparameters_of(draws)
        own, prior = (
            {name: np.log(stored[name]) if name in stored else log for name, log in usual.items()}
            for usual in self.usual_hyperparameters(draws.shape)
        )
        return Params(tuple(to_layers(draws)), own, prior)

    def check_like(self, name: str, draws: Draws) -> None:
        checks.instance(name, draws, Draws)
        sizes, biased = (draws.inputs, *draws.hidden, draws.outputs), [b is not None for b in draws.biases]
        if sizes != self.sizes or set(biased) != {self.bias}:
            raise ValueError(
                f"{name} has layer sizes {sizes} and biases {biased},"
                f" but the model has {self.sizes} and bias={self.bias}"
            )
        check_activation(name, draws, self.activation)
        if draws.likelihood and draws.likelihood.family != self.likelihood.family:
            runtime.warn(
                f"The outputs of {name} were meant for {draws.likelihood}, and are read for {self.likelihood}."
            )
        for theirs, ours in ((draws.input_names, self.input_names), (draws.target_names, self.target_names)):
            if theirs and ours and theirs != ours:
                raise ValueError(
                    f"the data have the columns {list(ours)}, but {name} was fitted to {list(theirs)}."
                    " Put them in that order, or pass an array to have them taken by position"
                )

    def __str__(self) -> str:
        return f"{self.activation} {'-'.join(map(str, self.sizes))}; {self.likelihood}"


@dataclass(frozen=True, eq=False)
class Target:
    architecture: Architecture
    density: Density
    double: bool  # whether to compute in float64

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.double else np.float32)

    def cast(self, tree: Tree) -> Tree:
        """`tree` in NumPy, with every real number in this target's precision."""
        return jax.tree.map(lambda a: np.asarray(a, self.dtype if np.asarray(a).dtype.kind == "f" else None), tree)

    def starts(self, init: Draws, chains: int) -> Params:
        """One network per chain, from the last draws of `init`."""
        if init.shape[0] not in (1, chains):
            raise ValueError(
                f"init has {init.shape[0]} chains, but {chains} are asked for; give one each, or one for all"
            )
        last = init[np.arange(chains) % init.shape[0], -1]
        if len(bad := np.flatnonzero(~np.isfinite(last.flat()).all(axis=(1, 2)))):
            raise ValueError(f"init has NaN or infinity in chain {bad[0]}")
        own = self.architecture.activation
        if init.hidden and init.activation != own:
            runtime.warn(
                f"init has the activation {init.activation!r}, so under {own!r} it starts from another function."
            )
        params = jax.tree.map(lambda a: a[:, 0], self.architecture.to_params("init", replace(last, activation=own)))
        shape = chains, self.architecture.targets  # targets that shared a noise now get one each
        return params._replace(likelihood={name: np.broadcast_to(a, shape) for name, a in params.likelihood.items()})

    def to_draws(self, params: Params, **description: Any) -> Draws:
        return self.architecture.to_draws(params, scale_free=self.density.scale_free, **description)
