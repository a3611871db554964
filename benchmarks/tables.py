"""The tables on which the estimators' defaults are judged, and their splits into training and test rows."""

from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # x, x_test, y, y_test

# The shape, and Σ i·y_i / n², which tells a reordered copy from the standard one.
FILES = {"concrete": ((1030, 9), 16.3921), "yacht": ((308, 7), 5.4593), "airfoil": ((1503, 6), 62.6885)}
# The number of training rows of each table. The defaults were chosen on the first group, and never run on the second
# until they were fixed.
TUNED = {
    "sine": 200,
    "5 of 30 inputs": 300,
    "diabetes": 353,
    "skewed noise": 300,
    "yacht": 277,
    "concrete": 927,
    "moons": 200,
    "iris": 75,
    "wine": 89,
    "cancer": 100,
}
HELD_OUT = {"three targets": 200, "impedance": 300, "airfoil": 500, "rare class": 500, "digits": 300}
# Two more, which serve only to compare the likelihoods.
AWKWARD = {"diabetes, one typo": 353, "mostly zeros": 300}
CLASSIFIED = ("moons", "iris", "wine", "cancer", "rare class", "digits")
_BUNDLED = {"diabetes": "diabetes", "iris": "iris", "wine": "wine", "cancer": "breast_cancer", "digits": "digits"}


def load(folder: Path, name: str) -> np.ndarray:
    """One of the UCI `FILES`, with the target in its last column."""
    path, (shape, signature) = folder / f"{name}.txt", FILES[name]
    wanted = f"{shape[0]} rows of {shape[1]} numbers, separated by white space, with no header and the target last"
    if not path.is_file():
        raise ValueError(f"{path} does not exist. book/accuracy.ipynb says where to get it")
    try:
        table = np.loadtxt(path, ndmin=2)
    except ValueError as error:
        raise ValueError(f"{path} must hold {wanted}: {error}") from None
    if table.shape != shape:
        raise ValueError(f"{path} must hold {wanted}, but has {len(table)} rows of {table.shape[1]}")
    if not np.isfinite(table).all():
        raise ValueError(f"{path} has NaN or infinity in row {np.argmin(np.isfinite(table).all(axis=1)) + 1}")
    if abs(np.arange(len(table)) @ table[:, -1] / len(table) ** 2 - signature) > 1e-3:
        raise ValueError(f"{path} has other targets or another order of rows than the published splits assume")
    return table


def standard_split(table: np.ndarray, index: int, rows: int) -> list[np.ndarray]:
    """The training and test rows of a UCI table. With 90% of the rows, this is one of the 20 standard splits."""
    rng = np.random.RandomState(1)
    order = [rng.permutation(len(table)) for _ in range(index + 1)][-1]
    return np.split(table[order], [rows])


def split(folder: Path, name: str, index: int) -> Split:
    """A split of one table. A simulated table is drawn afresh for each `index`, with 1,000 test rows."""
    rows = (TUNED | HELD_OUT | AWKWARD)[name]
    if name == "diabetes, one typo":  # a lost decimal point
        x, x_test, y, y_test = split(folder, "diabetes", index)
        return x, x_test, np.r_[100 * y[0], y[1:]], y_test
    if name in FILES:
        train, test = standard_split(load(folder, name), index, rows)
        return train[:, :-1], test[:, :-1], train[:, -1], test[:, -1]
    if name in _BUNDLED:
        x, y = getattr(datasets, f"load_{_BUNDLED[name]}")(return_X_y=True)
        if name == "digits":  # as 4 × 4 pixels, because a Gaussian process with 64 lengths takes very long
            x = x.reshape(-1, 4, 2, 4, 2).mean(axis=(2, 4)).reshape(-1, 16)
    else:
        x, y = _simulated(name, rows + 1000, index)
    return train_test_split(x, y, train_size=rows, random_state=index, stratify=y if name in CLASSIFIED else None)


def _simulated(name: str, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    match name:
        case "sine":
            x = rng.uniform(-3, 3, (n, 1))
            return x, np.sin(3 * x[:, 0]) + 0.1 * rng.normal(size=n)
        case "5 of 30 inputs":
            return datasets.make_friedman1(n, n_features=30, noise=1.0, random_state=seed)
        case "skewed noise":  # like prices: the noise multiplies
            x = rng.normal(size=(n, 6))
            return x, np.exp(0.5 * x[:, 0] + 0.4 * np.tanh(2 * x[:, 1] * x[:, 2]) + 0.3 * rng.normal(size=n))
        case "mostly zeros":  # like insurance claims
            x = rng.normal(size=(n, 4))
            return x, (rng.random(n) < 0.3) * np.exp(0.7 * x[:, 0] + 0.3 * rng.normal(size=n))
        case "three targets":
            x = rng.uniform(-2, 2, (n, 4))
            means = np.c_[np.sin(2 * x[:, 0]) + x[:, 1], 100 * x[:, 0] * x[:, 2], np.hypot(x[:, 1], x[:, 2])]
            return x, means + rng.normal(size=(n, 3)) * [0.1, 50, 1]
        case "impedance":
            return datasets.make_friedman3(n, noise=0.1, random_state=seed)
        case "moons":
            return datasets.make_moons(n, noise=0.15, random_state=seed)
        case "rare class":
            return datasets.make_classification(n, 20, n_informative=4, weights=[0.96], random_state=seed)
    raise ValueError(f"there is no table named {name!r}")
