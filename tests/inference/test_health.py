"""Warnings that name the cause."""

import numpy as np
import pytest

import weightspace as ws


def test_noise_free_targets_are_named_as_the_cause():
    x, y = ws.simulate(ws.teacher(inputs=2, width=1), n=40, noise=0)
    with pytest.warns(UserWarning, match=r"^The learned noise fell to .* no noise .*Gaussian\(0.01\)"):
        fit = ws.sample(ws.Model(hidden=(2,)), x, y, chains=2, draws=50)
    assert "no noise" in ws.diagnose(fit, x).verdict
    x, y = ws.simulate(ws.teacher(inputs=2, width=1), n=40, noise=0.3)
    fit = ws.sample(ws.Model(hidden=(2,)), x, y, sampler=ws.OrbitHMC(target_acceptance=0.9), chains=2, draws=50)
    assert "no noise" not in ws.diagnose(fit, x).verdict


def test_a_noise_that_collapses_on_repeated_rows_is_named_and_a_floor_cures_it():
    x, y = ws.simulate(ws.teacher(inputs=2, width=1), n=32, noise=0.3)
    x, y = np.r_[x, [[4.0, 4.0]] * 8], np.r_[y, [1.0] * 8]
    options = {"sampler": ws.OrbitHMC(steps=50), "chains": 2, "warmup": 300, "draws": 200}
    with pytest.warns(UserWarning, match=r"^The learned noise fell to .* single rows.*Heteroscedastic\(floor="):
        ws.sample(ws.Model(hidden=(4,), likelihood=ws.Heteroscedastic()), x, y, **options)
    fit = ws.sample(ws.Model(hidden=(4,), likelihood=ws.Heteroscedastic(floor=0.2)), x, y, **options)
    assert fit.stats["divergence_rate"].mean() < 0.02
    assert 0.2 <= fit.predictive(x).aleatoric.min() ** 0.5 < 0.3
