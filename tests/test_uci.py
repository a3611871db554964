"""The scoring and the file checks of benchmarks/uci.py, on made-up numbers."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import weightspace as ws

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(BENCHMARKS)
    uci = SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "uci.py")))


def test_scores_agree_with_the_package_and_follow_the_unit():
    draws = ws.Model(hidden=(3,), likelihood=ws.Gaussian(0.7)).prior(inputs=2, chains=3, draws=5, key=0)
    x, y = ws.simulate(ws.teacher(inputs=2, width=2, key=0), n=40, key=1)
    mean = draws.predict(x)[..., 0]
    row = uci.scores(mean, draws.noise[..., None], y, unit=16.0)
    assert row["lppd"] == pytest.approx(draws.lppd(x, y) - np.log(16), rel=1e-5)
    assert row["rmse"] == pytest.approx(16 * np.sqrt(np.mean((mean.mean(axis=(0, 1)) - y) ** 2)), rel=1e-5)


def test_the_matched_gaussian_has_the_variance_of_the_mixture():
    row = uci.scores(np.array([[[3.0, 3.0]], [[-3.0, -3.0]]]), 4.0, np.ones(2))
    assert row["matched"] == pytest.approx(-1 / 50 - np.log(5 * np.sqrt(2 * np.pi)))
    assert (row["rmse"], row["one_chain_rmse"]) == (1, 3)


def test_test_rows_play_no_part_in_the_scaling():
    train, test = uci.standard_split(np.random.default_rng(0).normal(size=(1030, 9)), 3, 927)
    assert (len(train), len(test)) == (927, 103)
    plain, shifted = uci.standardised(train, test), uci.standardised(train, test + 5)
    np.testing.assert_array_equal(plain[0], shifted[0])
    np.testing.assert_allclose(shifted[3] - plain[3], 5 / train[:, -1].std())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "does not exist"),
        ("a b c d e f\n" + "1 2 3 4 5 6\n" * 1503, "no header"),
        ("1,2,3,4,5,6\n" * 1503, "white space"),
        ("1 2 3 4 5 6\n" * 10, "has 10 rows of 6"),
        ("1 2 3 4 5 6\n" * 1502 + "1 2 nan 4 5 6\n", "row 1503"),
        ("1 2 3 4 5 6\n" * 1503, "another order"),
    ],
    ids=["missing", "header", "commas", "short", "nan", "other"],
)
def test_a_wrong_file_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "airfoil.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        uci.load(tmp_path, "airfoil")
