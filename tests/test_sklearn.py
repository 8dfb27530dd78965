"""The scikit-learn estimators by themselves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator
from sklearn_samples import COLUMNS, draw, sites

import heckselect as hs
from heckselect.sklearn import HeckmanClassifier, HeckmanRegressor, selected_scorer

FORMULA = "y ~ x1 + x2 | s ~ x1 + x2 + z1"
BY_FORMULA = {"continuous": hs.heckman, "binary": hs.heckprobit, "multinomial": hs.heckmprobit}


class WithUnselectedRows:
    """The checks' data have no selection, and often no noise. This adds rows that have both.

    They depend only on the distinct rows, so that a weight is still the same as a repeat.
    """

    def _fit(self, X, rows, index):
        rng, n = np.random.default_rng(0), 80 + 12 * X.shape[1]
        distinct, first = np.unique(X[rows.selected], axis=0, return_index=True)
        parents = rng.integers(len(distinct), size=n)
        added = distinct[parents] + 0.5 * distinct.std(axis=0) * rng.normal(size=(n, X.shape[1]))
        is_seen = (added[:, 0] > np.median(added[:, 0])) + rng.normal(size=n) > 0.3
        parents[::2] = rng.permutation(parents[::2])
        padded = replace(
            rows,
            selected=np.append(rows.selected, is_seen),
            outcomes=np.append(rows.outcomes, rows.outcomes[first][parents][is_seen]),
            weights=None if rows.weights is None else np.append(rows.weights, np.ones(n)),
        )
        super()._fit(np.vstack((X, added)), padded, None)
        assert self.results_.params.filter(like="rho").size


class CheckedRegressor(WithUnselectedRows, HeckmanRegressor):
    pass


class CheckedClassifier(WithUnselectedRows, HeckmanClassifier):
    pass


@pytest.mark.filterwarnings("ignore::heckselect.HeckselectWarning")
@pytest.mark.parametrize(
    "model",
    # On so few rows a free multinomial ρ runs to its bound, where the integrals are slow.
    [CheckedRegressor(), CheckedClassifier(fit_options={"fix_rho": 0.2})],
)
def test_estimator_checks_on_a_linear_selection_fit(model):
    check_estimator(model, on_skip=None)


@pytest.mark.filterwarnings("ignore::heckselect.HeckselectWarning")
@pytest.mark.parametrize("estimator", [CheckedRegressor, CheckedClassifier])
def test_estimator_checks_on_a_neural_selection_fit(estimator):
    options = {"folds": 1, "epochs": 4, "batch_size": 256, "learning_rate": 0.1, "cov_type": "none"}
    unmet = {"check_sample_weight_equivalence_on_dense_data": "repeats change the random batches"}
    check_estimator(
        estimator((8,), fit_options=options), on_skip=None, expected_failed_checks=unmet
    )


@pytest.mark.parametrize("outcome", BY_FORMULA)
def test_it_is_the_model_by_formula(outcome):
    data, X, y, seen, model = draw(outcome)
    res = BY_FORMULA[outcome](FORMULA, data).fit()
    X = X[["x1", "z1", "x2"]]
    if outcome != "continuous":
        y = y.map({0: "a", 1: "b", 2: "c"})
    model.set_params(selection_only="z1").fit(X, y, selected=seen)
    for which in ("population", "conditional", "unselected"):
        expected = res.predict(data, which)
        for given in (X, data.assign(note="text"), X.to_numpy()):
            np.testing.assert_allclose(model.results_.predict(given, which), expected, atol=1e-6)
        found = getattr(model, "predict_proba", model.predict)(X, which=which)
        np.testing.assert_allclose(
            found[:, 1] if outcome == "binary" else found, expected, atol=1e-6
        )

    index = X.to_numpy() @ model.coef_.T + model.intercept_
    assert not model.coef_[..., 1].any()
    np.testing.assert_allclose(
        index[:, 1:] if outcome == "multinomial" else index.ravel(),
        res.predict(data, "linear"),
        atol=1e-6,
    )
    if outcome != "continuous":
        np.testing.assert_allclose(model.decision_function(X), index.squeeze(), atol=1e-12)
    with_gaps = clone(model).fit(X, y.where(seen))
    assert with_gaps.results_.params.equals(model.results_.params)
    assert with_gaps.score(X, y.where(seen)) == model.score(X, y, selected=seen)


def test_the_results_take_the_features_everywhere(tmp_path):
    data, X, y, seen, model = draw("binary")
    ours, res = model.fit(X, y, selected=seen).results_, hs.heckprobit(FORMULA, data).fit()
    ours.save(tmp_path / "model.heck")
    for given in (X[~seen], X[~seen].to_numpy()):
        for call in (
            lambda own, rows: own.get_prediction(rows, "unselected").summary_frame(),
            lambda own, rows: own.average("unselected", data=rows)["estimate"],
            lambda own, rows: own.average("unselected", by=seen),
            lambda own, rows: own.get_margeff("conditional", data=rows).summary_frame(),
        ):
            np.testing.assert_allclose(call(ours, given), call(res, X[~seen]), atol=1e-5)
        loaded = hs.load(tmp_path / "model.heck").predict(given, "unselected")
        np.testing.assert_allclose(loaded, res.predict(X[~seen], "unselected"), atol=1e-6)
    assert ours.predict(X[~seen], "unselected").index.equals(X.index[~seen])
    with pytest.raises(hs.HeckselectError, match="has 2 columns, but the model was fitted on 3"):
        ours.predict(X.to_numpy()[:, :2])


def test_a_series_fit_has_only_conditional_predictions():
    data, X, _, _, model = draw()
    model.set_params(fit_options={"series": 2}).fit(X, data.y)
    expected = hs.heckman(FORMULA, data).fit(series=2).predict(data, "conditional")
    np.testing.assert_allclose(model.predict(X, which="conditional"), expected, atol=1e-6)
    assert not hasattr(model, "intercept_")
    with pytest.raises(hs.HeckselectError, match="no intercept"):
        model.predict(X)


@pytest.mark.parametrize("outcome", ["continuous", "binary"])
def test_weights_are_repeated_rows(outcome):
    _, X, y, seen, model = draw(outcome)
    weights = np.random.default_rng(0).integers(4, size=len(X))
    rows = np.arange(len(X)).repeat(weights)
    repeated = clone(model).fit(X.iloc[rows], y.iloc[rows], selected=seen.iloc[rows])
    y[weights == 0] = 7  # which must not become a class
    model.fit(X, y, selected=seen, sample_weight=weights)
    np.testing.assert_allclose(model.results_.params, repeated.results_.params, atol=1e-6)
    assert model.results_.cov_type == "HC0"
    assert model.score(X, y, weights, selected=seen) == pytest.approx(
        repeated.score(X.iloc[rows], y.iloc[rows], selected=seen.iloc[rows])
    )


@pytest.mark.parametrize("spelling", [int, float, str, "boolean", "category"])
def test_the_mask_may_be_typed_in_any_way_and_fillers_do_not_matter(spelling):
    data, X, y, seen, model = draw()
    expected = clone(model).fit(X, data.y).coef_
    noise = np.random.default_rng(0).standard_normal(len(X))
    model.fit(X, y.where(seen, noise), selected=seen.astype(spelling))
    np.testing.assert_array_equal(model.coef_, expected)


@pytest.mark.filterwarnings("ignore::heckselect.BoundaryWarning")
@pytest.mark.parametrize("seed", range(3))
def test_only_redundant_columns_are_left_out(seed):
    data, X, _, _, model = draw(n=3000)
    kind = np.random.default_rng(seed).choice(4, len(X), p=[0.6, 0.006, 0.388, 0.006])
    wide = X.join(pd.get_dummies(kind, "kind")).assign(const=1.0, total=X.x1 + 1e6 * X.x2 + 9)
    model.fit(wide, data.y)
    assert list(wide.columns[model.coef_ == 0]) == ["z1", "kind_3", "const", "total"]
    formula = "y ~ x1 + x2 + C(kind) | s ~ x1 + x2 + z1 + C(kind)"
    expected = hs.heckman(formula, data.assign(kind=kind)).fit().predict()
    np.testing.assert_allclose(model.predict(wide), expected, atol=1e-6)


def test_a_column_that_varies_only_on_unselected_rows_is_named():
    data, X, _, seen, model = draw()
    X = X.assign(w=np.random.default_rng(0).standard_normal(len(X)) * ~seen)
    with pytest.warns(hs.HeckselectWarning, match="`w` is constant"):
        model.fit(X, data.y)


def test_a_known_domain_is_scored_conditionally_and_a_new_one_by_the_population():
    data, X, _, seen, model = draw(n=1500)
    site = np.where(seen, sites(data), -1)
    model.fit(X[site < 2], data.y[site < 2], groups=site[site < 2])
    expected = model.predict(X)
    for k in (0, 1):
        expected[site == k] = model.results_.predict(X[site == k], "conditional", k)
    found = model.score(X, data.y, groups=site)
    assert found == pytest.approx(metrics.r2_score(data.y[seen], expected[seen]))
    with pytest.raises(hs.HeckselectError, match="Choose a `domain`"):
        model.predict(X, which="conditional")


@pytest.mark.parametrize("outcome", ["continuous", "binary"])
def test_a_group_of_fillers_is_no_domain(outcome):
    _, X, y, seen, model = draw(outcome)
    with pytest.raises(hs.HeckselectError, match=r"always 0.0 in the group 'none'.*`selected=`"):
        model.fit(X, y, groups=np.where(seen, "site", "none"))
    with pytest.raises(hs.HeckselectError, match="looks like a filler"):  # of a rare outcome
        model.fit(X, y * (X.index < 20), groups=seen)


@pytest.mark.parametrize("hidden", [None, (4,)])
def test_the_results_keep_the_rows_labels(hidden):
    data = draw()[0].sample(frac=0.8, random_state=0)
    options = {"folds": 2, "patience": 1} if hidden else None
    model = HeckmanRegressor(hidden, selection_only="z1", fit_options=options)
    res = model.fit(data[COLUMNS], data.y).results_
    assert res.predict(which="unselected").index.equals(data.index)
    pd.testing.assert_series_equal(
        res.resid.dropna(), (data.y - res.fittedvalues).dropna(), check_names=False
    )


def test_a_selection_only_column_stays_out_of_the_outcome():
    data, X, _, _, model = draw()
    expand = PolynomialFeatures(include_bias=False).set_output(transform="pandas")
    with pytest.warns(hs.HeckselectWarning, match=r"has `x1 z1`, `x2 z1`, `z1\^2`"):
        make_pipeline(expand, model).fit(X, data.y)
    with pytest.warns(hs.HeckselectWarning, match="has `x1 my z`"):
        make_pipeline(expand, model).fit(X.rename(columns={"z1": "my z"}), data.y)
    model.fit(X.set_axis(["mother z", "x2", "z"], axis=1), data.y)  # which is no product
    with pytest.raises(hs.HeckselectError, match="column of that name in another place"):
        model.fit(X.set_axis([1, 2, 3], axis=1), data.y)


def test_a_neural_regressor_removes_selection():
    data = hs.simulate.domains(3000, rho=0.8, seed=2).data
    X, seen = data[COLUMNS], data.s == 1
    options = {"folds": 2, "patience": 3}
    fitted = HeckmanRegressor((8,), selection_only="z1", fit_options=options).fit(X, data.y)
    ordinary = LinearRegression().fit(X[seen], data.y[seen])
    assert abs((fitted.predict(X) - data.y_full).mean()) < 0.1
    assert (ordinary.predict(X) - data.y_full).mean() > 0.3
    assert not hasattr(fitted, "coef_")
    unselected = fitted.results_.predict(X.to_numpy(), "unselected")
    np.testing.assert_allclose(fitted.predict(X, which="unselected"), unselected)
    assert abs((unselected - data.y_full)[~seen].mean()) < 0.15


def test_an_unreadable_column_is_named():
    data, X, _, _, model = draw()
    with pytest.raises(hs.HeckselectError, match="`town` in X is not numeric"):
        model.fit(X.assign(town="a"), data.y)
    with pytest.raises(hs.HeckselectError, match="NaN in `x2`"):
        model.fit(X.assign(x2=X["x2"].shift()), data.y)
    typed = model.fit(X.astype({"x1": object, "x2": "Float64"}), data.y).coef_
    np.testing.assert_allclose(typed, model.fit(X, data.y).coef_)


def test_no_call_gives_another_model():
    data, X, y, seen, model = draw()
    model.fit(X, y, selected=seen)
    with pytest.raises(hs.HeckselectError, match="score needs `selected`"):
        model.score(X, y)
    with pytest.raises(hs.HeckselectError, match="by name"):
        model.fit(X, data.y, np.ones(len(X)))
    with pytest.raises(hs.HeckselectError, match="It was given a LinearRegression"):
        selected_scorer("r2")(LinearRegression().fit(X, y), X, data.y)
    for given in ({}, {"groups": ["a"] * len(X)}, {"selected": seen, "sample_weight": 1 * seen}):
        with pytest.raises(hs.HeckselectError, match="no selection to model"):
            model.fit(X, y, **given)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("keywords", "given", "message"),
    [
        ({"selection_only": ["z"]}, {}, "`selection_only` has `z`"),
        ({"hidden": 8}, {}, "list the layers' widths"),
        ({"fit_options": {"seed": 1}}, {}, "`random_state` themselves"),
        ({"fit_options": {"epochs": 1}}, {}, "Unknown keyword `epochs`"),
        ({}, {"groups": [1, 2]}, "`groups` has 2 values"),
        ({}, {"groups": pd.Series([None, "a"] * 50)}, "`groups` is missing"),
        ({}, {"groups": np.linspace(1, 2, 100)}, "Weights go in `sample_weight`"),
        ({}, {"selected": [True] * 100}, "y is missing on .* selected rows"),
        ({}, {"selected": [False] * 100}, "No row is selected"),
        ({}, {"selected": [1, 2] * 50}, "`selected` must be True or False"),
        ({}, {"selected": [1, None] * 50}, "`selected` is missing on 50 rows"),
        ({}, {"selected": pd.Series(True, range(99, -1, -1))}, "in another order"),
        ({}, {"sample_weight": [1, -1] * 50}, "`sample_weight` is negative"),
    ],
)
def test_bad_input_is_refused(keywords, given, message):
    data = hs.simulate.domains(100).data
    with pytest.raises(hs.HeckselectError, match=message):
        HeckmanRegressor(**keywords).fit(data[COLUMNS], data.y, **given)
