"""Data for the scikit-learn estimators."""

import numpy as np

import heckselect as hs
from heckselect.sklearn import HeckmanClassifier, HeckmanRegressor

COLUMNS = ["x1", "x2", "z1"]


def draw(outcome="continuous", n=600):
    """The data, X, a y with fillers, the selected rows, and an estimator."""
    data = hs.simulate.domains(n, outcome=outcome, seed=1).data
    estimator = HeckmanRegressor if outcome == "continuous" else HeckmanClassifier
    return data, data[COLUMNS], data.y.fillna(0), data.s == 1, estimator(selection_only=[2])


def sites(data):
    return np.digitize(data.x1 + np.random.default_rng(0).standard_normal(len(data)), [-0.6, 0.6])
