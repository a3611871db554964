"""What a scikit-learn user would fit in place of our estimators. Each gets standardised inputs."""

import warnings

import numpy as np
from scipy import stats
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from tables import Split

REGRESSORS = ("Gaussian process", "gradient boosting")
CLASSIFIERS = (*REGRESSORS, "logistic regression")


def _matern(inputs: int) -> kernels.Kernel:
    """With a length for each input. Lengths start at the usual distance between two rows."""
    return kernels.ConstantKernel() * kernels.Matern(np.full(inputs, inputs**0.5), (1e-2, 1e4), nu=2.5)


def _normal_forecast(method: str, x: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of one target. Boosting's is its cross-validated error."""
    if method == "Gaussian process":
        kernel = _matern(x.shape[1]) + kernels.WhiteKernel(0.1, (1e-8, 10))
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y).predict(x_test, return_std=True)
    search = GridSearchCV(
        GradientBoostingRegressor(subsample=0.7, random_state=0),
        {"max_depth": [2, 4], "n_estimators": [40, 400]},
        scoring="neg_mean_squared_error",
        cv=KFold(5, shuffle=True, random_state=0),
    ).fit(x, y)
    return search.predict(x_test), np.full(len(x_test), (-search.best_score_) ** 0.5)


def _classifier(method: str, inputs: int) -> GaussianProcessClassifier | GridSearchCV:
    if method == "Gaussian process":
        return GaussianProcessClassifier(_matern(inputs))
    if method == "logistic regression":
        model, grid = LogisticRegression(max_iter=5000), {"C": np.logspace(-3, 3, 13)}
    else:
        model = HistGradientBoostingClassifier(min_samples_leaf=5, max_features=0.3, random_state=0)
        grid = {"max_depth": [2, 4], "max_iter": [30, 100]}
    return GridSearchCV(model, grid, scoring="neg_log_loss", cv=StratifiedKFold(5, shuffle=True, random_state=0))


def scores(method: str, split: Split, classifies: bool) -> dict[str, float]:
    """On the test rows, in the units of y. With several targets the log scores add, and each has its own model."""
    x, x_test, y, y_test = split
    scaler = StandardScaler().fit(x)
    x, x_test = scaler.transform(x), scaler.transform(x_test)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an ignored input's length ends at its bound
        if classifies:
            p = _classifier(method, x.shape[1]).fit(x, y).predict_proba(x_test)
            return {"log_score": np.log(p[range(len(p)), y_test]).mean(), "accuracy": np.mean(p.argmax(1) == y_test)}
        forecasts = [_normal_forecast(method, x, column, x_test) for column in y.reshape(len(y), -1).T]
    mean, sd = np.transpose(forecasts, (1, 2, 0))
    y_test = y_test.reshape(mean.shape)
    return {
        "log_score": stats.norm.logpdf(y_test, mean, sd).sum(axis=1).mean(),
        "rmse": np.sqrt(np.mean((mean - y_test) ** 2)),
        "coverage": np.mean(abs(y_test - mean) < stats.norm.ppf(0.95) * sd),
    }
