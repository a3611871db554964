"""A run that can go on: what `Draws.state` holds, and the checks before it is resumed."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np

from weightspace.base import checks
from weightspace.draws.draws import Draws, per_draw
from weightspace.inference import chains
from weightspace.inference.chains import Moment
from weightspace.inference.nuts import NUTS
from weightspace.inference.orbit.kernel import OrbitHMC
from weightspace.inference.sampler import Sampler
from weightspace.inference.sgld import SGLD
from weightspace.network.layers import Params
from weightspace.targets.density import Term
from weightspace.targets.target import Target

_SAMPLERS: dict[str, type[Sampler]] = {"OrbitHMC": OrbitHMC, "NUTS": NUTS, "SGLD": SGLD}


class AnotherRun(ValueError):
    """Draws cannot be continued, as they are not the whole of a run on this posterior."""


def digest(tree: object) -> str:
    """A short name for the shapes and values of a pytree's arrays."""
    total = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        total.update(str(np.shape(leaf)).encode())
        total.update(np.ascontiguousarray(leaf).tobytes())
    return total.hexdigest()[:16]


@dataclass(frozen=True)
class Settings:
    """The arguments of `sample` that decide its draws, in JSON's types."""

    sampler: dict[str, Any]
    chains: int
    warmup: int
    thin: int
    key: list[int]
    init: str | None  # a digest

    def make_sampler(self) -> Sampler:
        options = dict(self.sampler)
        kind = _SAMPLERS[options.pop("type")]
        if "moves" in options:
            raise ValueError("this run had its own moves: pass the same sampler= again")
        return kind(**options)


def describe(sampler: Sampler) -> dict[str, Any]:
    return json.loads(json.dumps({"type": type(sampler).__name__, **checks.settings_of(sampler)}, default=repr))


@dataclass(frozen=True)
class Identity:
    """What tells one posterior from another, in JSON's types."""

    model: dict[str, Any]
    data: str
    penalty_arguments: str
    penalty_values: list[float]  # at fixed networks of several sizes, as functions cannot be compared

    @staticmethod
    def of(target: Target) -> "Identity":
        own, density = target.architecture, target.cast(target.density)
        model = {
            "layer sizes": own.sizes,
            "bias": own.bias,
            "activation": own.activation,
            "likelihood": own.likelihood,
            "prior_scale": own.prior_scale if own.prior.learns else own.prior.scales,
            "power": target.density.power,
            "float64": target.double,
        }
        rows = density.rows
        data = density.likelihood if rows is None else rows.unpadded()
        probe = own.prior.draw((), own.shapes, np.random.default_rng(0)).layers
        probes = [target.cast(Params(tuple(size * layer for layer in probe))) for size in (0.1, 1, 100)]
        with jax.enable_x64(target.double), jax.default_matmul_precision("highest"):
            values = [float(_value(penalty, probe)) for penalty in density.penalties for probe in probes]
        return Identity(json.loads(json.dumps(model, default=asdict)), digest(data), digest(density.penalties), values)

    def check_same(self, source: str, other: "Identity") -> None:
        advice = "A run goes on only with its own model and data; to start another from its draws, pass them as init="
        for name, value in self.model.items():
            if value != other.model[name]:
                raise AnotherRun(
                    f"{source} was made for a model with {name} {value}, not {other.model[name]}. {advice}"
                )
        if self.data != other.data:
            raise AnotherRun(f"{source} was made on other data, or on rows or columns in another order. {advice}")
        ours, theirs = self.penalty_values, other.penalty_values
        alike = self.penalty_arguments == other.penalty_arguments and len(ours) == len(theirs)
        if not (alike and np.allclose(ours, theirs, rtol=1e-4, atol=0, equal_nan=True)):
            raise AnotherRun(f"{source} was made with another penalty or tube. {advice}")


@jax.jit
def _value(penalty: Term, params: Params) -> jax.Array:
    return penalty(params)


@dataclass(frozen=True, eq=False)
class Run:
    """The chains at one moment, and the draws up to it."""

    target: Target
    identity: Identity
    sampler: Sampler
    settings: Settings
    caveats: tuple[str, ...]
    moment: Moment
    draws: Draws | None = None  # None until the first is kept

    @property
    def length(self) -> int:
        return 0 if self.draws is None else self.draws.shape[1]

    def extended(self, moment: Moment, params: Params, stats: dict[str, np.ndarray]) -> "Run":
        """This run at a later moment, with the draws made since."""
        if not stats["lp"].size:
            return replace(self, moment=moment)
        draws = self.target.to_draws(params, sampler=repr(self.sampler), stats=stats, caveats=self.caveats)
        if self.draws is not None:
            draws = _joined(self.draws, draws)
        since_warmup = np.cumsum(draws.stats["n_steps"], axis=1, dtype=float) * self.settings.thin
        draws = replace(draws, stats={**draws.stats, "gradients": moment.warmup_gradients[:, None] + since_warmup})
        return replace(self, moment=moment, draws=draws)

    def to_draws(self) -> Draws:
        """The draws with their `state`. Before there are any, the chains' present networks stand in for them."""
        about = {"identity": asdict(self.identity), "settings": asdict(self.settings)}
        state = _named_leaves(self.moment) | {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
        if self.draws is not None:
            return replace(self.draws, state=state)
        present, name = jax.tree.map(lambda a: a[:, None], self.moment.states.params), f"warm-up of {self.sampler}"
        return self.target.to_draws(present, kind="ensemble", sampler=name, caveats=self.caveats, state=state)


def settings_in(source: str, draws: Draws) -> Settings:
    return Settings(**_about(source, draws)["settings"])


def restore(source: str, draws: Draws, target: Target, sampler: Sampler) -> Run:
    """The inverse of `Run.to_draws`. `source` names the draws in errors."""
    settings, identity = settings_in(source, draws), Identity.of(target)
    Identity(**_about(source, draws)["identity"]).check_same(source, identity)
    zeros = target.architecture.to_params(source, draws[:, 0])
    own = target.architecture  # the same data may come without their names
    own = replace(own, input_names=own.input_names or draws.input_names)
    target = replace(target, architecture=replace(own, target_names=own.target_names or draws.target_names))
    keys = np.zeros((settings.chains, 2), np.uint32)
    like = chains.start(sampler, target, jax.tree.map(lambda a: a[:, 0], zeros), keys, settings.warmup)
    state, wanted = draws.state or {}, _named_leaves(like)
    if unfit := [name for name, leaf in wanted.items() if name not in state or state[name].shape != leaf.shape]:
        raise ValueError(f"{source} has a state that does not fit {sampler}, at {unfit[0]}. Pass the draws as init=")
    moment = jax.tree.unflatten(jax.tree.structure(like), [state[name] for name in wanted])
    moment = moment._replace(transitions=int(moment.transitions))
    kept = max(0, moment.transitions - settings.warmup) // settings.thin
    if draws.shape != (settings.chains, max(kept, 1)):
        raise ValueError(f"{source} has {draws.shape} draws, but its run had made {(settings.chains, kept)}")
    return Run(target, identity, sampler, settings, draws.caveats, moment, draws if kept else None)


def _about(source: str, draws: Draws) -> dict[str, Any]:
    checks.instance(source, draws, Draws)
    if draws.state is None or draws.transforms:
        raise AnotherRun(
            f"{source} holds no sampler's state: only a whole result of sample does, not a selection, a transform, an"
            " import or a file of format 1. To start a new run from these draws, pass them as init="
        )
    return json.loads(draws.state["about"].tobytes())


def _named_leaves(moment: Moment) -> dict[str, np.ndarray]:
    paths = jax.tree.leaves_with_path(moment)
    return {jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf) for path, leaf in paths}


def _joined(first: Draws, second: Draws) -> Draws:
    """`second` after `first`, along the draw axis."""

    def arrays(draws: Draws) -> dict[str, Any]:
        return per_draw(draws) | {"stats": {name: draws.stats[name] for name in second.stats}}

    joined = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), arrays(first), arrays(second))
    return replace(second, **joined | {"stats": {name: joined["stats"][name] for name in second.stats}})
