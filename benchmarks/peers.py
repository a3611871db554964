"""The rows of the speed benchmark. Each takes a case and a key, and returns draws and a gradient count."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from blackjax.adaptation.mclmc_adaptation import MCLMCAdaptationState
from blackjax.mcmc.adjusted_mclmc_dynamic import rescale
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS

import weightspace as ws
from weightspace.inference.orbit.output import OutputMove
from weightspace.inference.orbit.scale import ScaleMove
from weightspace.inference.orbit.trajectory import Trajectory
from weightspace.targets.posterior import target_of

# Every row spends half of its transitions on warm-up.
LENGTHS = {"peer": (500, 500), "mclmc": (1000, 1000), "ours": (4000, 4000), "ablation": (2000, 2000)}
MCLMC_STEPS = 64.0
ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh}


@dataclass(frozen=True)
class Case:
    model: ws.Model
    x: np.ndarray
    y: np.ndarray
    held_out: np.ndarray
    starts: ws.Draws


def network(x: jax.Array, y: jax.Array, model: ws.Model) -> None:
    """The model as a NumPyro user writes it."""

    def normal(name: str, *shape: int) -> jax.Array:
        return numpyro.sample(name, dist.Normal().expand(shape).to_event())

    classifies, h = model.likelihood.classifies, x
    for index, units in enumerate([*((width,) for width in model.hidden), (2,) if classifies else ()]):
        h = ACTIVATIONS[model.activation](h) if index else h
        h = h @ normal(f"w{index}", h.shape[1], *units)
        h = h + normal(f"b{index}", *units) if model.bias else h
    if classifies:
        numpyro.sample("y", dist.Categorical(logits=h), obs=y.astype(int))
    else:
        sigma = model.likelihood.known.get("noise") or numpyro.sample("sigma", dist.HalfNormal())
        numpyro.sample("y", dist.Normal(h, sigma), obs=y)


def numpyro_nuts(case: Case, key: int) -> tuple[ws.Draws, float]:
    (warmup, draws), starts = LENGTHS["peer"], case.starts
    arrays = {
        f"{name}{i}": a for name, part in (("w", starts.weights), ("b", starts.biases)) for i, a in enumerate(part)
    }
    arrays = {name: a[:, 0] for name, a in arrays.items() if a is not None}
    init = {name: a[..., 0] if a.shape[-1] == 1 else a for name, a in arrays.items()}
    if "noise" in case.model.likelihood.learned:
        init["sigma"] = np.log(starts.noise[:, 0])
    kernel = NUTS(partial(network, model=case.model))
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, num_chains=starts.shape[0], progress_bar=False)
    data, count = (jnp.asarray(case.x), jnp.asarray(case.y)), {"extra_fields": ("num_steps",)}
    mcmc.warmup(jax.random.key(key), *data, init_params=init, collect_warmup=True, **count)
    gradients = int(mcmc.get_extra_fields()["num_steps"].sum())
    mcmc.run(mcmc.post_warmup_state.rng_key, *data, **count)
    gradients += int(mcmc.get_extra_fields()["num_steps"].sum())
    found = jax.device_get(mcmc.get_samples(group_by_chain=True))
    found = {name: found[name].reshape(len(a), draws, *a.shape[1:]) for name, a in arrays.items()}
    weights, biases = (tuple(found.get(f"{name}{i}") for i in range(len(starts.weights))) for name in "wb")
    return ws.Draws(weights, biases, activation=case.model.activation), gradients


@jax.jit
def _mclmc_chain(density: Any, start: Any, key: jax.Array) -> tuple[Any, jax.Array]:
    (warmup, draws), (flat, unravel) = LENGTHS["mclmc"], ravel_pytree(start)
    keys = jax.random.split(key, 3)

    def log_density(position: jax.Array) -> jax.Array:
        return density(unravel(position))

    def jittered(key: jax.Array, mean: jax.Array) -> jax.Array:
        return jnp.ceil(jax.random.uniform(key) * rescale(mean))

    kernel = blackjax.adjusted_mclmc_dynamic.build_kernel(integration_steps_fn=jittered)
    state = blackjax.adjusted_mclmc_dynamic.init(flat, log_density, keys[0])
    # The tuner's own first step size is so large that it spends thousands of gradients a transition.
    size = jnp.sqrt(flat.size / density.precision) / 8
    first = MCLMCAdaptationState(MCLMC_STEPS * size, size, jnp.ones(flat.size))
    options = {"frac_tune1": 1 / 3, "frac_tune2": 1 / 3, "params": first, "target_num_integration_steps": MCLMC_STEPS}
    tune = blackjax.adjusted_mclmc_find_L_and_step_size
    state, tuned, spent = tune(kernel, log_density, warmup, state, keys[1], 0.9, **options)

    def step(state: Any, key: jax.Array) -> tuple[Any, Any]:
        steps = (tuned.L / tuned.step_size,)
        state, info = kernel(key, state, log_density, tuned.step_size, jnp.inf, tuned.inverse_mass_matrix, steps)
        return state, (unravel(state.position), info.num_integration_steps)

    kept, steps = jax.lax.scan(step, state, jax.random.split(keys[2], draws))[1]
    return kept, 2 * (spent + steps.sum())  # its integrator takes two gradients a step


def mclmc(case: Case, key: int) -> tuple[ws.Draws, float]:
    target, chains = target_of(case.model.posterior(case.x, case.y)), case.starts.shape[0]
    density, starts = target.cast((target.density, target.starts(case.starts, chains)))

    def chain(index: int) -> Any:
        own = jax.random.fold_in(jax.random.key(key), index)
        return jax.device_get(_mclmc_chain(density, jax.tree.map(lambda a: a[index], starts), own))

    with ThreadPoolExecutor(chains) as pool:
        kept, gradients = jax.tree.map(lambda *parts: np.stack(parts), *pool.map(chain, range(chains)))
    return target.to_draws(kept, sampler="MCLMC"), gradients.sum()


def ours(sampler: Any, length: str, case: Case, key: int) -> tuple[ws.Draws, float]:
    warmup, draws = LENGTHS[length]
    with jax.default_device(jax.devices()[0]):  # the second CPU device is there for NumPyro's chains
        fit = ws.sample(
            case.model, case.x, case.y, sampler=sampler, init=case.starts, warmup=warmup, draws=draws, key=key
        )
    return fit, fit.stats["gradients"][:, -1].sum()


def ablated(*moves: Any) -> Any:
    return partial(ours, ws.OrbitHMC(moves=moves), "ablation")


ROWS = {
    "NumPyro NUTS": numpyro_nuts,
    "BlackJAX NUTS": partial(ours, ws.NUTS(), "peer"),
    "BlackJAX MCLMC": mclmc,
    "OrbitHMC": partial(ours, ws.OrbitHMC(), "ours"),
}
ABLATIONS = {
    "without the scale move": ablated(OutputMove(), Trajectory()),
    "without the output move": ablated(ScaleMove(), Trajectory()),
    "with a constant metric": ablated(OutputMove(), ScaleMove(), Trajectory(moving_metric=False)),
    "with sharp kinks": ablated(OutputMove(), ScaleMove(), Trajectory(blur=0.0)),
    "without the axes": ablated(OutputMove(), ScaleMove(), Trajectory(principal_axes=False)),
}
