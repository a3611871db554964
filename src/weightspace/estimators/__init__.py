"""Estimators for scikit-learn, which the package's `sklearn` extra installs.

They standardise the data, sample the posterior, and answer in the user's units.
"""

from weightspace.estimators.classifier import Classifier
from weightspace.estimators.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
