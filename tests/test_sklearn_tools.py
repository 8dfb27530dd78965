"""The estimators inside scikit-learn's searches, scorers and wrappers."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import multivariate_normal, norm
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFE, RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RandomizedSearchCV,
    StratifiedKFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    learning_curve,
    permutation_test_score,
    validation_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn_samples import COLUMNS, draw, sites

import heckselect as hs
from heckselect.sklearn import HeckmanClassifier, HeckmanRegressor, selected_scorer


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def conditional_probability(model, X):
    """Φ₂(f, g; ρ)/Φ(g), by SciPy."""
    params, X = model.results_.params, X.assign(const=1)
    f = sum(X[name] * params[f"outcome.{name}"] for name in ("const", "x1", "x2"))
    g = sum(X[name] * params[f"selection.{name}"] for name in X)
    joint = multivariate_normal(cov=[[1, params["rho"]], [params["rho"], 1]])
    return joint.cdf(np.column_stack((f, g))) / norm.cdf(g)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_cross_validation_scores_selected_rows_conditionally(routing, in_pipeline):
    _, X, y, seen, model = draw("binary")
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    scaler = StandardScaler().set_fit_request(sample_weight=False)
    tool = make_pipeline(scaler, "passthrough", model) if in_pipeline else model
    params = {"selected": seen, "sample_weight": weights}
    of_zeros = metrics.make_scorer(metrics.recall_score, pos_label=0)
    scoring = {name: selected_scorer(name) for name in ("neg_log_loss", "roc_auc")}
    scoring["zeros"] = selected_scorer(of_zeros)
    scoring["plain"] = selected_scorer("roc_auc").set_score_request(sample_weight=False)
    found = cross_validate(tool, X, y, cv=3, params=params, scoring=scoring)
    accuracy = cross_val_score(tool, X, y, cv=3, params=params)
    held_out = cross_val_predict(tool, X, y, cv=3, params=params, method="predict_proba")
    for k, (train, test) in enumerate(StratifiedKFold(3).split(X, y)):
        model.fit(X.iloc[train], y[train], selected=seen[train], sample_weight=weights[train])
        np.testing.assert_allclose(held_out[test], model.predict_proba(X.iloc[test]), atol=1e-6)
        test = test[seen[test]]
        p, truth = conditional_probability(model, X.iloc[test]), y[test]
        w = {"sample_weight": weights[test]}
        expected = {
            "neg_log_loss": -metrics.log_loss(truth, p, **w),
            "roc_auc": metrics.roc_auc_score(truth, p, **w),
            "zeros": metrics.recall_score(truth, p > 0.5, pos_label=0, **w),
            "plain": metrics.roc_auc_score(truth, p),
        }
        assert {n: found[f"test_{n}"][k] for n in expected} == pytest.approx(expected, abs=1e-4)
        assert accuracy[k] == pytest.approx(metrics.accuracy_score(truth, p > 0.5, **w))


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_search_prefers_the_correction(is_routed):
    data = hs.simulate.domains(3000, rho=0.8, seed=4).data
    X, y, given = data[COLUMNS], data.y, {}
    if is_routed:
        y, given = y.fillna(0), {"selected": data.s}
    pipeline = make_pipeline(StandardScaler(), HeckmanRegressor(selection_only=[2]))
    grid = {"heckmanregressor__fit_options": [{"fix_rho": 0}, None]}
    scorer = selected_scorer("neg_mean_squared_error")
    with sklearn.config_context(enable_metadata_routing=is_routed):
        for scoring in (None, scorer):
            search = GridSearchCV(pipeline, grid, scoring=scoring).fit(X, y, **given)
            assert search.best_index_ == 1 and np.isfinite(search.cv_results_["mean_test_score"][0])
        best = search.best_estimator_
        errors = best.predict(X, which="conditional") - data.y
        assert scorer(search, X, y, **given) == pytest.approx(-(errors**2).mean())


def test_groups_may_serve_the_splitter_alone(routing):
    data, X, _, _, model = draw()
    call = {"cv": GroupKFold(2), "params": {"groups": data.index // 3}, "error_score": "raise"}
    with pytest.raises(hs.HeckselectError, match=r"set_fit_request\(groups=False\)"):
        cross_val_score(model, X, data.y, **call)
    found = cross_val_score(model.set_fit_request(groups=False), X, data.y, **call)
    splits = list(GroupKFold(2).split(X, groups=data.index // 3))
    np.testing.assert_array_equal(found, cross_val_score(model, X, data.y, cv=splits))


def test_groups_that_cut_across_the_selection_are_no_domains(routing):
    data, X, y, seen, model = draw("binary", 1500)
    branch = data.index % 4
    with pytest.raises(hs.HeckselectError, match="what a row is selected into"):
        GridSearchCV(model, {}, cv=GroupKFold(2), error_score="raise").fit(
            X, y, selected=seen, groups=branch
        )
    with pytest.raises(hs.HeckselectError, match="what a row is selected into"):  # one in a fold
        call = {"params": {"groups": branch % 2, "selected": seen}, "error_score": "raise"}
        cross_val_score(model, X, y, cv=LeaveOneGroupOut(), **call)
    own_label = np.where(seen, sites(data), -1)
    assert model.fit(X, y, selected=seen, groups=own_label).results_.domains == ("0", "1", "2")


def test_several_missing_codes_are_fillers_too(routing):
    data, X, _, seen, model = draw()
    y = data.y.fillna(pd.Series(-98 - data.index % 2))
    with pytest.raises(hs.HeckselectError, match="takes every value of y for an outcome"):
        cross_val_score(model, X, y, scoring="r2", params={"selected": seen})


def test_selection_models_may_vote(routing):
    _, X, y, seen, model = draw("binary")
    members = [("plain", model), ("scaled", make_pipeline(StandardScaler(), model))]
    voted = VotingClassifier(members, voting="soft").fit(X, y, selected=seen).predict_proba(X)
    np.testing.assert_allclose(voted, model.fit(X, y, selected=seen).predict_proba(X), atol=1e-6)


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


TOOLS = {
    "cross_val_score": cross_val_score,
    "in processes": lambda *data, **call: cross_validate(*data, n_jobs=2, **call),
    "learning_curve": learning_curve,
    "permutation_test_score": permutation_test_score,
    "validation_curve": lambda *data, **call: validation_curve(
        *data, param_name="verbose", param_range=[False], **call
    ),
    "grid": lambda model, X, y, params=None, groups=None, **call: GridSearchCV(
        model, {}, **call
    ).fit(X, y, **params or {}, **({} if groups is None else {"groups": groups})),
    "random": lambda model, X, y, params=None, groups=None, **call: RandomizedSearchCV(
        model, {}, n_iter=1, **call
    ).fit(X, y, **params or {}, **({} if groups is None else {"groups": groups})),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_cannot_change_the_model_or_the_score(tool):
    data, X, y, seen, model = draw()
    tool, pipeline, site = TOOLS[tool], make_pipeline(StandardScaler(), model), sites(data)
    with pytest.raises(hs.HeckselectError, match="would merge the domains"):
        tool(pipeline, X, data.y, groups=site, cv=LeaveOneGroupOut())
    with pytest.raises(hs.HeckselectError, match="`groups` does not reach the scorer"):
        tool(pipeline, X, data.y, params={"heckmanregressor__groups": site})
    with pytest.raises(hs.HeckselectError, match="`selected` does not reach the scorer"):
        tool(pipeline, X, y, params={"heckmanregressor__selected": seen})
    with pytest.raises(hs.HeckselectError, match="Use heckselect.sklearn.selected_scorer"):
        tool(pipeline, X, data.y, scoring="r2")
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.raises(hs.HeckselectError, match="Use heckselect.sklearn.selected_scorer"),
    ):
        tool(pipeline, X, y, scoring=metrics.get_scorer("r2"), params={"selected": seen})


@pytest.mark.parametrize("outcome", ["continuous", "binary"])
def test_sorted_rows_give_an_error_and_no_missing_score(routing, outcome):
    _, X, y, seen, model = draw(outcome)
    X, y, seen = (own.iloc[seen.argsort()] for own in (X, y, seen))
    with pytest.raises(hs.HeckselectError, match="shuffle=True"):
        GridSearchCV(model, {}).fit(X, y, selected=seen)
    with pytest.raises(hs.HeckselectError, match="shuffle=True"):
        cross_val_score(model, X, y, params={"selected": seen})
    shuffled = KFold(shuffle=True, random_state=0)
    assert cross_val_score(model, X, y, params={"selected": seen}, cv=shuffled).min() > 0


def test_an_ordinary_scorer_may_score_known_outcomes():
    data, X, _, seen, model = draw()
    found = cross_val_score(model, X, data.y_full, scoring="r2", params={"selected": seen})
    train, test = next(KFold().split(X))
    predicted = model.fit(X.iloc[train], data.y[train]).predict(X.iloc[test])
    assert found[0] == pytest.approx(metrics.r2_score(data.y_full[test], predicted))


def test_cross_val_predict_makes_no_class_of_a_filler():
    data, X, y, seen, model = draw("binary")
    call = {"cv": KFold(2), "method": "predict_proba"}
    assert cross_val_predict(model, X, y, params={"selected": seen}, **call).shape == (len(X), 2)
    for outcome, params in [
        (data.y, {}),
        (data.y, {"groups": sites(data)}),
        (data.y.fillna(-1), {"selected": seen}),
    ]:
        with pytest.raises(hs.HeckselectError, match="makes a class of every value"):
            cross_val_predict(model, X, outcome, params=params, **call)
    with pytest.raises(hs.HeckselectError, match="would merge the domains"):
        cross_val_predict(model, X, data.y, groups=sites(data), cv=LeaveOneGroupOut())


@pytest.mark.parametrize(
    "wrap",
    [
        CalibratedClassifierCV,
        lambda model: CalibratedClassifierCV(make_pipeline(StandardScaler(), model), n_jobs=2),
        TunedThresholdClassifierCV,
        lambda model: StackingClassifier([("heckman", model)]),
        RFECV,
        lambda model: VotingClassifier([("heckman", model), ("plain", LogisticRegression())]),
        lambda model: BaggingClassifier(model, oob_score=True),
    ],
)
def test_no_wrapper_learns_from_the_fillers(routing, wrap):
    _, X, y, seen, model = draw("binary")
    with pytest.raises(hs.HeckselectError, match="would take the fillers for outcomes and undo"):
        wrap(model).fit(X, y, selected=seen)


def test_no_search_scores_the_fillers_through_a_wrapper_or_an_own_metric(routing):
    data, X, y, seen, model = draw()
    own = metrics.make_scorer(lambda y, predicted: -np.nanmean((y - predicted) ** 2))
    for estimator, scoring in [
        (TransformedTargetRegressor(model), None),
        (make_pipeline(StandardScaler(), BaggingRegressor(model)), None),
        (model, own),
    ]:
        with pytest.raises(hs.HeckselectError, match="takes every value of y for an outcome"):
            GridSearchCV(estimator, {}, scoring=scoring).fit(X, y, selected=seen)
    assert np.isfinite(cross_val_score(model, X, data.y, scoring=own)).all()


def test_columns_and_rows_keep_their_places(routing):
    data, X, y, seen, model = draw()
    for wrapper in (RFE(model), BaggingRegressor(model, max_features=2)):
        with pytest.raises(hs.HeckselectError, match="`selection_only` would mean other ones"):
            wrapper.fit(X, y, selected=seen)
    with pytest.raises(hs.HeckselectError, match="`y` has the same row labels"):
        model.fit(X, data.y[::-1])
    by_set = HeckmanRegressor(selection_only={"z1"}).fit(X, data.y)
    np.testing.assert_array_equal(by_set.coef_, model.fit(X, data.y).coef_)


def test_a_fixed_threshold_keeps_the_correction(routing):
    _, X, y, seen, model = draw("binary")
    wrapped = FixedThresholdClassifier(model, threshold=0.3).fit(X, y, selected=seen)
    risk = model.fit(X, y, selected=seen).predict_proba(X)[:, 1]
    np.testing.assert_array_equal(wrapped.predict(X), risk >= 0.3)
