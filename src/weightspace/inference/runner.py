"""Run any sampler on any posterior: from new starts, from earlier draws, or from a checkpoint."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import jax
import numpy as np
from numpy.typing import ArrayLike

from weightspace.base import checks, files, runtime
from weightspace.base.runtime import Key
from weightspace.draws import Draws, load
from weightspace.draws.advice import Advice
from weightspace.draws.caveats import ONE_START
from weightspace.inference import chains as all_chains
from weightspace.inference import health
from weightspace.inference.adam import Adam
from weightspace.inference.checkpoint import finish
from weightspace.inference.orbit.kernel import OrbitHMC
from weightspace.inference.run import Identity, Run, Settings, describe, digest, restore, settings_in
from weightspace.inference.sampler import Sampler
from weightspace.network.layers import Params
from weightspace.targets.model import Model, as_target
from weightspace.targets.posterior import Posterior
from weightspace.targets.target import Target

_LEAST_NOISE = 0.5  # of the targets' spread


def sample(
    model: Model | Posterior,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    sampler: Sampler | None = None,
    init: Draws | None = None,
    chains: int | None = None,
    warmup: int = 500,
    draws: int = 1000,
    thin: int = 1,
    key: Key = 0,
    resume: Draws | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Draws:
    """Draw from the posterior of `model` given `x` and `y`, or from a `Posterior`. The result is (chains, draws).

    Every chain is returned. One that went NaN, never moved or lies far below the others is named
    in a warning. After Ctrl-C the draws so far are in a file that the traceback names.

    Args:
        sampler: `OrbitHMC()` (the default), `NUTS()` or `SGLD()`.
        init: Where a new run starts: the last draw of each of its chains, or one network for all chains.
            By default each chain starts from its own Adam run. If weights outnumber targets, a learned noise that
            comes from such an ensemble starts at no less than half the targets' spread.
        chains: How many; by default as many as `init` has, or 4.
        warmup: Transitions that tune the sampler and are then dropped.
        draws: Draws kept per chain.
        thin: Transitions per kept draw.
        key: An integer or a JAX key.
        resume: An earlier result for the same model and data. The new result holds its draws and `draws` more, as
            if it had never stopped. The arguments above, but for `draws`, are taken from it where they are
            left at their defaults, and must otherwise match.
        checkpoint: A file that is rewritten every half minute and at the end. If it exists, the same call goes on
            from it, and any other call but for a change of `draws` is refused.
        progress: Whether to report progress. By default only a terminal or a live notebook shows it; True also
            writes lines to a redirected standard error.

    >>> x, y = ws.simulate(ws.teacher(inputs=2, width=1, key=0), n=64, key=1)
    >>> fit = ws.sample(ws.Model(hidden=(2,)), x, y, chains=2, draws=200, key=2)
    >>> ws.sample(ws.Model(hidden=(2,)), x, y, resume=fit, draws=100).weights[0].shape
    (2, 300, 2, 2)
    """
    target = as_target(model, x, y)
    result = run_chains(target, sampler, init, chains, warmup, draws, thin, key, resume, checkpoint, progress)
    health.report(result, target, Advice())
    return result


def run_chains(
    target: Target,
    sampler: Sampler | None = None,
    init: Draws | None = None,
    chains: int | None = None,
    warmup: int = 500,
    draws: int = 1000,
    thin: int = 1,
    key: Key = 0,
    resume: Draws | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Draws:
    """`sample`, without its warnings of what went wrong."""
    draws, settings = checks.count("draws", draws), _settings(sampler, init, chains, warmup, thin, key)
    if progress is not None:
        checks.instance("progress", progress, bool)
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    saved = _read_checkpoint(path) if path else None
    run = None
    if resume is not None:
        checks.instance("resume", resume, Draws)
        further = saved if saved and _begins_with(saved, resume) else resume
        settings = _inherited(settings, further, sampler, chains)
        run = restore("resume", further, target, sampler or settings.make_sampler())
        draws += resume.shape[1] if run.length else 0
    sampler = sampler or settings.make_sampler()
    _check_size(target, settings, draws)
    if saved:
        source = f"the checkpoint {path}"
        with _left_alone():
            _check_same(source, settings_in(source, saved), settings)
            checkpointed = restore(source, saved, target, sampler)
        run = run if run and run.length > checkpointed.length else checkpointed
    run = run or _begin(target, sampler, settings, init, progress)

    result = finish(run, draws, path, progress).to_draws() if run.length < draws else run.to_draws()
    return result[:, :draws] if run.length > draws else result


def _settings(
    sampler: Sampler | None, init: Draws | None, chains: int | None, warmup: int, thin: int, key: Key
) -> Settings:
    if not isinstance(sampler, Sampler | None):
        raise TypeError(f"sampler must be OrbitHMC(), NUTS() or SGLD(), got {sampler!r}")
    if init is not None:
        checks.instance("init", init, Draws)
    if chains is None:
        chains = init.shape[0] if init is not None and init.shape[0] > 1 else 4
    return Settings(
        sampler=describe(sampler or OrbitHMC()),
        chains=checks.count("chains", chains),
        warmup=checks.count("warmup", warmup, least=0),
        thin=checks.count("thin", thin),
        key=jax.random.key_data(runtime.as_key(key)).tolist(),
        init=None if init is None else digest(init[:, -1].flat()),
    )


def _inherited(given: Settings, resume: Draws, sampler: Sampler | None, chains: int | None) -> Settings:
    """The settings of `resume`. The call may repeat them, or leave them at their defaults."""
    stored, default = settings_in("resume", resume), _settings(None, None, None, warmup=500, thin=1, key=0)
    said = {name: value for name, value in asdict(given).items() if value != getattr(default, name)}
    said |= {"sampler": given.sampler if sampler else stored.sampler, "chains": chains or stored.chains}
    _check_same("resume", stored, replace(stored, **said))
    return stored


def _begins_with(saved: Draws, draws: Draws) -> bool:
    """A checkpoint that is further on gives `draws` without a state, which it then has to supply."""
    return draws.kind == "chain" and np.array_equal(saved[:, : draws.shape[1]].weights[0], draws.weights[0])


def _check_same(source: str, stored: Settings, given: Settings) -> None:
    for name, value in asdict(stored).items():
        if value != getattr(given, name):
            found = f"another {name}" if name in ("key", "init") else f"{name}={value}, not {getattr(given, name)}"
            raise ValueError(f"{source} was made with {found}, and a run cannot change that on its way")


def _check_size(target: Target, settings: Settings, draws: int) -> None:
    size = float(settings.chains) * draws * (8 + target.architecture.parameters) * target.dtype.itemsize
    runtime.fits_in_memory("The draws", size, "Lower draws and raise thin: the chains run as long and keep less.")
    if (transitions := settings.warmup + draws * settings.thin) >= 2**31:
        raise ValueError(f"warmup + draws × thin must be below 2**31, got {transitions}")


def _read_checkpoint(path: Path) -> Draws | None:
    files.check_writable(path)
    with _left_alone():
        return load(path) if path.exists() else None


@contextmanager
def _left_alone() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{error}. The file is left as it is: for a new run, give checkpoint= another path") from None


def _begin(target: Target, sampler: Sampler, settings: Settings, init: Draws | None, show: bool | None) -> Run:
    seed = list(settings.key)
    # Earlier chains were perhaps made with this very key, and must not meet the same random numbers again.
    if settings.init and init and (init.kind == "chain" or (init.kind == "ensemble" and not init.sampler)):
        seed.append(int(settings.init, 16))
    rng = np.random.default_rng(seed)
    adam_key, keys = int(rng.integers(2**32)), rng.integers(2**32, size=(settings.chains, 2), dtype=np.uint32)
    if init is None:
        init = Adam().run(target, settings.chains, adam_key, show=show)
    elif init.kind == "chain" and settings.warmup == 0 and sampler.TUNES:
        runtime.warn("init= gives only the starting points, so with warmup=0 the sampler is untuned. Use resume=.")
    starts = target.starts(init, settings.chains)
    if init.kind == "ensemble":
        starts = _with_room(starts, target)
    caveats = sampler.caveats(target.density, jax.tree.map(lambda a: a[0], starts))
    if settings.chains > 1 and all((layer == layer[:1]).all() for layer in starts.layers):
        caveats += (ONE_START,)
    moment = all_chains.start(sampler, target, starts, keys, settings.warmup)
    return Run(target, Identity.of(target), sampler, settings, caveats, moment)


def _with_room(modes: Params, target: Target) -> Params:
    """A network with more weights than targets can pass through them all, so that its mode has almost no noise.

    Chains that start there tune their steps to a place that they later leave, or never do. They start from more noise.
    """
    rows = target.density.rows
    if rows is None or "noise" not in modes.likelihood:
        return modes
    y = rows.yt[:, : rows.count]
    if target.architecture.parameters < y.size:
        return modes
    noise = np.maximum(np.exp(modes.likelihood["noise"]), _LEAST_NOISE * y.std(axis=1)[None])
    return modes._replace(likelihood={**modes.likelihood, "noise": np.log(noise)})
