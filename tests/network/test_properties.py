"""What must hold for every activation × likelihood × prior. A new activation is one more line of ACTIVATIONS."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import weightspace as ws
from weightspace.analysis.canonical import canonical
from weightspace.draws.draws import to_layers, with_layers
from weightspace.network import activations

# Each with its formula, and its symmetries besides permutation and splitting.
ACTIVATIONS = {
    "relu": (lambda z: z * (z > 0), {"scale"}),
    ws.LeakyReLU(0.3): (lambda z: np.where(z > 0, z, 0.3 * z), {"scale"}),
    "identity": (lambda z: z, {"scale", "sign", "basis"}),
    "tanh": (lambda z: np.sinh(z) / np.cosh(z), {"sign"}),
    "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), {"sign"}),
    "silu": (lambda z: z / (1 + np.exp(-z)), set()),
    "gelu": (lambda z: z * stats.norm.cdf(z), set()),
    "gelu_tanh": (lambda z: z * special.expit(1.5957691216057308 * (z + 0.044715 * z**3)), set()),
}
# Each with its outputs, and the log density of y given outputs f and a noise.
LIKELIHOODS = {
    ws.Gaussian(0.7): (2, lambda f, y, noise: stats.norm(f, 0.7).logpdf(y).sum(axis=-1)),
    ws.Gaussian(): (2, lambda f, y, noise: stats.norm(f, noise).logpdf(y).sum(axis=-1)),
    ws.Heteroscedastic(): (4, lambda f, y, noise: stats.norm(f[:, :2], np.exp(f[:, 2:])).logpdf(y).sum(axis=-1)),
    ws.Heteroscedastic("log_variance"): (2, lambda f, y, noise: stats.norm(f[:, 0], np.exp(f[:, 1] / 2)).logpdf(y)),
    ws.Heteroscedastic(floor=0.6): (
        2,
        lambda f, y, noise: stats.norm(f[:, 0], np.hypot(np.exp(f[:, 1]), 0.6)).logpdf(y),
    ),
    ws.Categorical(3): (3, lambda f, y, noise: special.log_softmax(f, axis=1)[np.arange(len(f)), y]),
}
PRIORS = {0.5: (0.5, 0.5, 0.5), (0.9, 0.6, 0.3): (0.9, 0.6, 0.3), "fan_in": (2**-0.5, 4**-0.5, 3**-0.5)}
every = pytest.mark.parametrize(
    ("activation", "likelihood", "prior"), list(itertools.product(ACTIVATIONS, LIKELIHOODS, PRIORS)), ids=str
)


def case(activation, likelihood, prior):
    model = ws.Model(hidden=(4, 3), activation=activation, likelihood=likelihood, prior_scale=prior)
    draws = model.prior(inputs=2, outputs=LIKELIHOODS[likelihood][0], chains=2, draws=2)
    return model, draws, *ws.simulate(draws[0, 0], n=21)  # an odd count, which is padded


def test_the_table_is_complete():
    assert set(activations.NAMED) < set(ACTIVATIONS)


@pytest.mark.parametrize("choice", ACTIVATIONS, ids=str)
def test_an_activation_knows_its_slope_and_exactly_its_symmetries(choice):
    (phi, symmetries), activation, z = ACTIVATIONS[choice], activations.resolve(choice), np.linspace(-4, 4, 40)
    np.testing.assert_allclose(activation.derivative(z), (phi(z + 1e-6) - phi(z - 1e-6)) / 2e-6, atol=1e-8)
    assert activation.in_numpy(z.astype(np.float32)).dtype == np.float32
    assert activation.rescales == np.allclose(phi(2 * z), 2 * phi(z)) == ("scale" in symmetries)
    assert activation.linear == np.allclose(phi(z), z) == ("basis" in symmetries)
    assert np.allclose(phi(z) + phi(-z), 2 * phi(np.zeros(1))) == ("sign" in symmetries)
    assert activation.mirror == (2 * phi(np.zeros(1)).item() if "sign" in symmetries else None)


@every
def test_jax_and_numpy_agree_with_the_formulas(activation, likelihood, prior):
    model, draws, x, y = case(activation, likelihood, prior)
    rows, rest = np.empty((*draws.shape, len(x))), np.zeros(draws.shape)
    for at in np.ndindex(draws.shape):
        f, noise = x, None if draws.noise is None else draws.noise[at]
        for index, (w, b, scale) in enumerate(zip(draws.weights, draws.biases, PRIORS[prior], strict=True)):
            f = (ACTIVATIONS[activation][0](f) if index else f) @ w[at] + b[at]
            rest[at] += stats.norm(0, scale).logpdf(np.append(w[at], b[at])).sum()
        np.testing.assert_allclose(draws.predict(x)[at], f, atol=1e-12)
        rows[at] = LIKELIHOODS[likelihood][1](f, y, noise)
        rest[at] += stats.halfnorm.logpdf(noise) + np.log(noise) if likelihood == ws.Gaussian() else 0
    assert draws.lppd(x, y) == pytest.approx(np.mean(special.logsumexp(rows, axis=(0, 1))) - np.log(4))
    with jax.enable_x64():
        found = model.posterior(x, y).temper(0.5).log_density(draws)
    assert np.ptp(found - (0.5 * rows.sum(axis=-1) + rest)) < 1e-8 * abs(found).max()


def transformed(draws, layer, basis, constant=0.0):
    """Layer's units z become z @ basis, undone in the next layer; `constant` is φ(z) + φ(−z) for a flipped unit."""
    layers = [a.copy() for a in to_layers(draws)]
    layers[layer] = layers[layer] @ basis
    after = layers[layer + 1]
    after[:, :, -1] += constant * (np.diag(basis) < 0) @ after[:, :, :-1]
    after[:, :, :-1] = np.linalg.inv(basis) @ after[:, :, :-1]
    return with_layers(draws, layers)


@every
def test_each_symmetry_keeps_the_function_and_the_canonical_form_removes_it(activation, likelihood, prior):
    _, draws, x, _ = case(activation, likelihood, prior)
    (phi, symmetries), rng, moved = ACTIVATIONS[activation], np.random.default_rng(0), draws
    for layer, width in enumerate(draws.hidden):
        moved = ws.permute(moved, np.roll(np.arange(width), 1), layer=layer)
        if "scale" in symmetries:
            moved = ws.rescale(moved, np.exp(rng.normal(size=width)), layer=layer)
        else:
            with pytest.raises(ValueError, match="resc"):
                ws.rescale(moved, np.full(width, 2.0), layer=layer)
        if "sign" in symmetries:
            moved = transformed(moved, layer, np.diag([-1.0, 1, -1, 1][:width]), 2 * phi(np.zeros(1)).item())
        if "basis" in symmetries:
            moved = transformed(moved, layer, rng.normal(size=(width, width)))
    wider = ws.split(ws.split(moved, [0, 1, 2, 3, 1], [1, 0.3, 1, 1, 0.7]), [0, 0, 1, 2], layer=1)
    for same in (moved, wider, ws.align(moved), canonical(moved), ws.compress(wider, x, tolerance=0)):
        np.testing.assert_allclose(*(likelihood.observed(d.predict(x)) for d in (same, draws)), atol=1e-6)
    pair = with_layers(
        draws[0], [np.stack([a[0, 0], b[0, 0]])[None] for a, b in zip(to_layers(draws), to_layers(moved), strict=True)]
    )
    assert np.ptp(pair.flat(), axis=1).max() > 0.1
    assert np.ptp(canonical(pair).flat(), axis=1).max() < 1e-5


@every
def test_a_file_round_trips(activation, likelihood, prior, tmp_path):
    draws = case(activation, likelihood, prior)[1]
    draws.save(tmp_path / "draws.nc")
    np.testing.assert_equal(vars(ws.load(tmp_path / "draws.nc")), vars(draws))


@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_prior_draws_have_each_layers_scale(prior):
    draws = ws.Model(hidden=(4, 3), prior_scale=prior).prior(inputs=2, draws=2000)
    for layer, scale in zip(to_layers(draws), PRIORS[prior], strict=True):
        assert ws.estimate(layer**2).agrees(scale**2)


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=str)
@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
def test_the_fisher_penalty_is_the_mean_squared_score_of_simulated_targets(activation, likelihood):
    anchor = case(activation, likelihood, 0.5)[1][0, 0]
    noise = 1.0 if anchor.noise is None else anchor.noise.item()
    x, y = ws.simulate(anchor, n=20_000, noise=noise)
    found = ws.continual.fisher(anchor, x).importance
    for layer, entry in ((0, (1, 2)), (1, (4, 0)), (2, (3, 0)), (2, (3, -1))):
        densities = []
        for step in (1e-6, -1e-6):
            layers = [a.copy() for a in to_layers(anchor)]
            layers[layer][0, 0][entry] += step
            densities.append(LIKELIHOODS[likelihood][1](with_layers(anchor, layers).predict(x)[0, 0], y, noise))
        squares = ws.estimate(((densities[0] - densities[1]) / 2e-6)[:, None] ** 2)
        assert squares.agrees(found[layer][entry] / len(x))
        assert squares.value == 0 or not squares.agrees(2 * found[layer][entry] / len(x))
