import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import heckselect as hs
from heckselect.sklearn import HeckmanClassifier, HeckmanRegressor

COLUMNS = ["x1", "x2", "z1"]


class WithUnselectedRows(HeckmanRegressor):
    """The checks give no groups and no missing y. This makes them fit a selection model."""

    def _fit(self, X, y, observed, groups, outcome):
        rng = np.random.default_rng(0)
        rows = np.tile(np.arange(len(X)), 1 + 60 // len(X))
        padded = np.vstack((X[rows], rng.permuted(X[rows], axis=0) + 0.3 * X.std(axis=0)))
        return super()._fit(padded, y[rows], np.arange(len(padded)) < len(rows), None, outcome)


@pytest.mark.filterwarnings("ignore::heckselect.HeckselectWarning")
def test_estimator_checks_on_a_selected_sample():
    refused = {"check_regressors_no_decision_function": "its y is a column of X, so has no error"}
    check_estimator(WithUnselectedRows(), on_skip=None, expected_failed_checks=refused)


@pytest.mark.filterwarnings("ignore::heckselect.HeckselectWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("hidden", [None, (64,)])
@pytest.mark.parametrize("estimator", [HeckmanRegressor, HeckmanClassifier])
def test_estimator_checks(estimator, hidden):
    check_estimator(estimator(hidden), on_skip=None)


@pytest.mark.parametrize(
    ("outcome", "linear"),
    [("continuous", hs.heckman), ("binary", hs.heckprobit), ("multinomial", hs.heckmprobit)],
)
def test_predictions_are_the_linear_models(outcome, linear):
    sample = hs.simulate.domains(800, outcome=outcome, seed=1)
    X, y, seen = sample.data[COLUMNS], sample.data.y, sample.data.s == 1
    expected = linear(sample.formula, sample.data).fit().predict().to_numpy()
    if outcome == "continuous":
        fitted = HeckmanRegressor(selection_only=["z1"]).fit(X, y)
        np.testing.assert_allclose(fitted.predict(X), expected, atol=1e-6)
        assert fitted.score(X, y) == pytest.approx(
            1 - ((y - expected) ** 2).sum() / y.var() / (seen.sum() - 1)
        )
        return
    labels = y.map({0: "a", 1: "b", 2: "c"})
    fitted = HeckmanClassifier(selection_only=[2]).fit(X, labels)
    probabilities = fitted.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    found = probabilities if outcome == "multinomial" else probabilities[:, 1]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert fitted.score(X, labels) == (probabilities.argmax(axis=1) == y)[seen].mean()


def test_a_neural_regressor_removes_selection():
    data = hs.simulate.domains(3000, rho=0.8, seed=2).data
    X, seen = data[COLUMNS], data.s == 1
    options = {"folds": 2, "patience": 3}
    fitted = HeckmanRegressor((8,), selection_only="z1", fit_options=options).fit(X, data.y)
    ordinary = LinearRegression().fit(X[seen], data.y[seen])
    assert abs((fitted.predict(X) - data.y_full).mean()) < 0.1
    assert (ordinary.predict(X) - data.y_full).mean() > 0.3


@pytest.mark.filterwarnings("ignore::heckselect.BoundaryWarning")
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("hidden", [None, (8,)])
@pytest.mark.parametrize("estimator", [HeckmanRegressor, HeckmanClassifier])
def test_leave_one_domain_out_in_a_pipeline(estimator, hidden, routing):
    data = hs.simulate.domains(900, seed=3).data.assign(kind=list("abc") * 300)
    groups = np.digitize(data.z1 + np.random.default_rng(0).standard_normal(900), [-0.6, 0.6])
    y = data.y_full if estimator is HeckmanRegressor else data.y_full > 0.5
    options = {} if hidden is None else {"folds": 2, "patience": 1, "cov_type": "none"}
    columns = make_column_transformer((StandardScaler(), COLUMNS), (OneHotEncoder(), ["kind"]))
    model = estimator(hidden, selection_only=[2], method="twostep", fit_options=options)
    pipeline = make_pipeline(columns, model)
    passed = {"groups": groups, "params": {f"{pipeline.steps[-1][0]}__groups": groups}}
    with sklearn.config_context(enable_metadata_routing=routing):
        passed = {"params": {"groups": groups}} if routing else passed
        found = cross_validate(
            pipeline, data, y, cv=LeaveOneGroupOut(), return_estimator=True, **passed
        )
    domains = [fitted[-1].results_.domains for fitted in found["estimator"]]
    assert domains == [("1", "2"), ("0", "2"), ("0", "1")]
    assert found["test_score"].min() > (0.3 if estimator is HeckmanRegressor else 0.65)


def test_without_selection_it_warns_and_fits_the_ordinary_model():
    data = hs.simulate.domains(100).data
    with pytest.warns(hs.HeckselectWarning, match="no selection to model"):
        fitted = HeckmanRegressor().fit(data[COLUMNS], data.y_full)
    expected = LinearRegression().fit(data[COLUMNS], data.y_full).predict(data[COLUMNS])
    np.testing.assert_allclose(fitted.predict(data[COLUMNS]), expected)
    assert fitted.results_ is None


@pytest.mark.parametrize(
    ("keywords", "groups", "message"),
    [
        ({"selection_only": ["z"]}, None, "`selection_only` has `z`"),
        ({"hidden": 8}, None, "list the layers' widths"),
        ({"fit_options": {"seed": 1}}, None, "`random_state` themselves"),
        ({"fit_options": {"epochs": 1}}, None, "Unknown keyword `epochs`"),
        ({}, [1, 2], "`groups` has 2 values"),
        ({}, pd.Series([None, "a"] * 50), "`groups` is missing"),
    ],
)
def test_bad_input_is_refused(keywords, groups, message):
    data = hs.simulate.domains(100).data
    with pytest.raises(hs.HeckselectError, match=message):
        HeckmanRegressor(**keywords).fit(data[COLUMNS], data.y, groups)
