"""What every family owes, with each of its estimators. A family joins by being registered."""

import itertools
import pickle
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from comparisons import assert_derivatives, assert_same_fit
from input_cases import partitioned

import heckselect as hs
from heckselect.estimation.objective import Objective, row_scores
from heckselect.families import cases
from heckselect.families.predictors import Role
from heckselect.families.registry import FAMILIES
from heckselect.models import SelectionModel
from heckselect.numerics.threads import numerics
from heckselect.postestimation.prediction import KINDS, OF_OUTCOME_ONLY

N_ROWS = 3000
RHO = [0.7, -0.5]
MODELS = {
    name: type(f"{name.title().replace(' ', '')}Model", (SelectionModel,), {"family_type": kind})
    for name, kind in FAMILIES.items()
}
globals().update({model.__name__: model for model in MODELS.values()})  # where pickle looks
# Keywords for the simulation, and the estimators to try. Each option has a turn in some family.
WITH_OPTIONS = {
    "poisson": ({"outcome": "poisson", "exposure": True, "link": "logit"}, ["default"]),
    "negbin": ({"outcome": "negbin", "copula": "frank"}, ["default"]),
    "interval": ({"outcome": "interval", "sigma_slope": 0.2}, ["pooled"]),
    "t": ({"errors": "t"}, ["default", "pooled"]),
    "gamma": ({"margin": "gamma", "copula": "clayton90", "link": "cloglog"}, ["sequential"]),
    "equations": ({"sigma_slope": 0.3, "rho_slope": -0.2}, ["default"]),
    "binary copula": ({"outcome": "binary", "rho_slope": 0.2, "link": "logit"}, ["default"]),
    "ordered copula": ({"outcome": "ordered", "copula": "gumbel180"}, ["default"]),
}
SETTINGS = {
    name: ({"outcome": name}, [*kind.estimators, "default"]) for name, kind in FAMILIES.items()
} | WITH_OPTIONS
SETTINGS["written out"] = {"outcome": "written out"}, ["default", "pooled"]
CLASSICAL = [name for name, kind in FAMILIES.items() if kind.is_classical]


def simulated(name, n, n_domains=1, **options):
    return hs.simulate.domains(n, n_domains, **SETTINGS[name][0], **options)


def model_of(name, formula, data, **options):
    kind = MODELS[SETTINGS[name][0].get("outcome", "continuous")]
    return kind.from_formula(formula, data, **simulated(name, 1).options, **options)


def overlapping_domains(name, n, seed):
    return simulated(name, n, 2, rho=RHO, seed=seed)


def selected_rows_only(name, n, seed):
    """Such rows say little about selection, so it takes more of them."""
    drawn = overlapping_domains(name, 5 * n, seed)
    return replace(drawn, data=drawn.data.dropna().reset_index(drop=True))


def complementary_domains(name, n, seed):
    """Every outcome is seen. The second domain is the rest, so its γ and ρ are negated."""
    drawn = overlapping_domains(name, n, seed)
    truth = drawn.params.copy()
    for parameter in truth.index[truth.index.str.contains("[s1", regex=False)]:
        truth[parameter.replace("[s1", "[s2")] = -truth[parameter]
    complete = drawn.data.filter(like="_full").rename(columns=lambda name: name[:-5])
    data = drawn.data.assign(**complete, s2=1 - drawn.data["s1"])
    return replace(drawn, data=data, params=truth)


@dataclass(frozen=True)
class Needs:
    simulate: object = overlapping_domains
    model_options: dict = field(default_factory=dict)
    fit_options: dict = field(default_factory=dict)
    runs_on_dask: bool = True


# Any other estimator is a `method`, and takes the usual data.
NEEDS = {
    "default": Needs(),
    "pooled": Needs(complementary_domains, fit_options={"method": "pooled"}),
    "truncated": Needs(selected_rows_only, {"likelihood": "truncated"}, runs_on_dask=False),
}


class Trial:
    """One family and estimator, on simulated data with an idle dummy `d` in both equations."""

    def __init__(self, name, estimator):
        self.name = name
        self.needs = NEEDS.get(estimator, Needs(fit_options={"method": estimator}))
        drawn = self.needs.simulate(name, N_ROWS, seed=0)
        self.formula = drawn.formula.replace(" |", " + d |") + " + d"
        self.data, self.truth = with_dummy(drawn.data), drawn.params
        self.new = self.data.head(12)

    def fit(self, data, **options):
        model = model_of(self.name, self.formula, data, **self.needs.model_options, **options)
        return model.fit(**self.needs.fit_options)

    @cached_property
    def res(self):
        return self.fit(self.data)


def with_dummy(data):
    return data.assign(d=np.arange(len(data)) % 2)


TRIALS = [(name, own) for name, (_, estimators) in SETTINGS.items() for own in estimators]


@pytest.fixture(scope="module", params=TRIALS, ids="-".join)
def trial(request):
    return Trial(*request.param)


def domain_for(which):
    return None if which in OF_OUTCOME_ONLY else "s2"


def as_predicted(family, y):
    """Outcomes as (rows, predictions): themselves, or an indicator of each class."""
    y, labels = np.asarray(y)[:, None], family.prediction_labels
    return 1.0 * (y == np.array(labels)) if labels else y


def with_every_outcome(block):
    """The selected rows twice over, the second time in no domain."""
    rows = np.tile(np.arange(len(block.y)), 2)
    return replace(
        block,
        z=block.z[:, rows],
        x=block.x[:, rows],
        y=block.y[rows],
        weights=block.weights[rows],
        counts=block.counts[rows],
        positions=block.positions[rows],
        other_designs={name: own[:, rows] for name, own in block.other_designs.items()},
    )


def assert_same_results(actual, expected, new):
    assert_same_fit(actual, expected, 1e-12)
    assert actual.params.index.equals(expected.params.index)
    assert actual.summary().as_text() == expected.summary().as_text()
    for report in (
        lambda res: res.get_prediction(new, "conditional", "s2").summary_frame(),
        lambda res: res.get_margeff(data=new).summary_frame(),
    ):
        pd.testing.assert_frame_equal(report(actual), report(expected), rtol=1e-9, atol=1e-12)


def beside_a_reference(family):
    return cases.with_reference(family, ratio=3.0)


@pytest.mark.parametrize(
    ("name", "likelihood", "n_domains"),
    [
        *itertools.product(
            CLASSICAL,
            [cases.censored, cases.truncated, cases.complete, cases.members_only],
            [1, 2],
        ),
        *itertools.product(WITH_OPTIONS, [cases.censored, beside_a_reference], [2]),
    ],
)
@numerics
def test_derivatives(name, likelihood, n_domains):
    drawn = simulated(name, 120, n_domains, n_regressors=1, seed=1)
    rng = np.random.default_rng(2)
    data = drawn.data.assign(w=rng.uniform(0.5, 2, 120), c=rng.integers(1, 4, 120))
    sample = model_of(name, drawn.formula, data, weights="w", freq_weights="c").sample
    if likelihood is cases.complete:
        sample = sample.with_blocks(sample.blocks.apply(with_every_outcome))
    layout, family = sample.layout, sample.family
    objective = replace(Objective.of(sample), cases=likelihood(family))
    theta = rng.normal(0, 0.2, layout.size)
    theta[[own.start for own in layout.predictors if own.role is Role.SHARED]] += np.hstack(
        [
            np.zeros(0),
            *(
                own.link.to_working(v)
                for own, v in zip(family.shared, family.example_shared(), strict=True)
            ),
        ]
    )
    score = assert_derivatives(objective, theta).gradient
    (block,) = sample.blocks.blocks
    by_row = block.weigh(row_scores(layout, objective.row_functions(theta), block))
    np.testing.assert_allclose(by_row.sum(axis=1), score, atol=1e-9)


@pytest.mark.parametrize("name", CLASSICAL)  # tests/families/test_joined.py has the others
def test_a_familys_predictions_are_the_means_of_its_draws(name):
    drawn, rng, n = hs.simulate.domains(300, outcome=name), np.random.default_rng(3), 400_000
    family = MODELS[name].from_formula(drawn.formula, drawn.data).sample.family
    f, g = np.linspace(0.4, -0.3, len(family.index_labels))[:, None], np.array([0.3])
    shared, rho = family.example_shared(), 0.6 * family.example_correlations()
    y, error = family.draw(np.repeat(f, n, axis=1), shared, rng)
    is_selected = g + 0.6 * error + 0.8 * rng.standard_normal(n) > 0
    for predicted, outcomes in [
        (family.population(f, shared), y),
        (family.conditional(f, g, shared, rho), y[is_selected]),
        (family.conditional(f, -g, shared, -rho), y[~is_selected]),
    ]:
        draws = as_predicted(family, outcomes)
        errors = draws.std(axis=0) / np.sqrt(len(draws))
        np.testing.assert_array_less(np.abs(predicted[:, 0] - draws.mean(axis=0)), 4 * errors)


def test_simulation_recovers_the_parameters(trial):
    res = trial.res
    assert res.converged and not res.flags
    assert res.params.index[~res.params.index.str.endswith(".d")].equals(trial.truth.index)
    gaps = res.params - trial.truth.reindex(res.params.index, fill_value=0)
    np.testing.assert_array_less(gaps.abs(), 4 * res.bse)
    assert (res.bse < 0.25 * res.params.abs().clip(1)).all()  # or any estimate would pass


def test_the_model_names_each_parameter_in_order(trial):
    """statsmodels' tables pair the two by position."""
    short = [name.removeprefix("outcome.") for name in trial.res.params.index]
    assert trial.res.model.exog_names == short


def test_conditional_predictions_meet_new_draws(trial):
    new = with_dummy(trial.needs.simulate(trial.name, N_ROWS, seed=4).data)
    for domain in trial.res.domains:
        members = new[new[domain] == 1]
        prediction = trial.res.get_prediction(members, "conditional", domain).summary_frame()
        means, errors = (np.c_[prediction[column]] for column in ("mean", "mean_se"))
        gaps = as_predicted(trial.res.model.sample.family, members["y_full"]) - means
        # The mean of the standard errors is at least the standard error of the mean.
        spread = np.hypot(gaps.std(axis=0) / np.sqrt(len(gaps)), errors.mean(axis=0))
        np.testing.assert_array_less(np.abs(gaps.mean(axis=0)), 4 * spread)


def test_get_prediction_equals_predict(trial):
    for which in KINDS:
        asked = trial.new, which, domain_for(which)
        frame = trial.res.get_prediction(*asked).summary_frame()
        # The two may integrate by different rules: one is the likelihood's, for its derivatives.
        np.testing.assert_allclose(frame["mean"], trial.res.predict(*asked), 0, 1e-8, err_msg=which)
        np.testing.assert_array_less(frame["mean_ci_lower"], frame["mean"], err_msg=which)
        np.testing.assert_array_less(frame["mean"], frame["mean_ci_upper"], err_msg=which)


def test_effects_equal_differences_in_predictions(trial):
    res, new, step = trial.res, trial.new, 1e-4
    moves = {"x1": (new["x1"] - step, new["x1"] + step, 2 * step), "d": (0, 1, 1)}
    for which in KINDS:
        domain = domain_for(which)
        effects = res.get_margeff(which, domain=domain, data=new).margeff
        for name, (low, high, length) in moves.items():
            below, above = (
                res.predict(new.assign(**{name: value}), which, domain) for value in (low, high)
            )
            found = effects[effects.index.get_level_values("variable") == name]
            expected = np.atleast_1d((above - below).mean() / length)
            np.testing.assert_allclose(found, expected, 1e-5, 1e-7, err_msg=f"{which}, {name}")


def test_averages_are_means_of_predictions(trial):
    for which in ("population", "unselected"):
        found = trial.res.average(which, data=trial.new, domain=domain_for(which))
        predicted = trial.res.predict(trial.new, which, domain_for(which))
        np.testing.assert_allclose(found["estimate"], np.atleast_1d(predicted.mean()), 0, 1e-8)
        assert (found["std_err"] > 0).all()


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_imputations_carry_the_familys_dependence(name):
    drawn = simulated(name, N_ROWS, rho=0.8)
    res, is_out = model_of(name, drawn.formula, drawn.data).fit(), drawn.data["s"] == 0
    column, family = drawn.data.columns[0], res.model.sample.family
    means = np.array(
        [as_predicted(family, own.loc[is_out, column]).mean(0) for own in res.impute(6)]
    )
    expected, ignoring = (
        np.atleast_1d(res.predict(drawn.data[is_out], which).mean())
        for which in ("unselected", "population")
    )
    errors = means.std(axis=0, ddof=1) / np.sqrt(len(means))
    np.testing.assert_array_less(np.abs(means.mean(axis=0) - expected), 5 * errors)
    assert (np.abs(means.mean(axis=0) - ignoring) > 5 * errors).any()


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_a_reference_sample_recovers_the_parameters(name):
    drawn, reference = simulated(name, 2 * N_ROWS, share=0.4), simulated(name, N_ROWS, seed=6).data
    selected = drawn.data[drawn.data["s"] == 1]
    res = model_of(
        name, drawn.formula, selected, reference=reference, population_size=2 * N_ROWS
    ).fit()
    np.testing.assert_array_less((res.params - drawn.params).abs(), 4 * res.bse)
    chances, share = res.predict(reference, "selection"), len(selected) / (2 * N_ROWS)
    assert abs(chances.mean() - share) < 4 * chances.sem()


def test_frequency_weights_equal_repeated_rows(trial):
    data = trial.data.head(len(trial.data) // 2)
    counts = np.random.default_rng(5).choice([0, 1, 2, 3], len(data), p=[0.05, 0.85, 0.05, 0.05])
    weighted = trial.fit(data, freq_weights=counts)
    repeated = trial.fit(data.loc[data.index.repeat(counts)])
    assert_same_fit(weighted, repeated, 1e-5)
    assert weighted.nobs == repeated.nobs
    assert weighted.llf == pytest.approx(repeated.llf, rel=1e-9)


@pytest.mark.parametrize(
    "trial",
    # The other options change a row's likelihood alone, and not how the rows are read.
    [own for own in TRIALS if own[0] in (*CLASSICAL, "poisson", "interval", "equations")],
    ids="-".join,
    indirect=True,
)
def test_dask_equals_memory(trial):
    frame = partitioned(trial.data, 2)
    if not trial.needs.runs_on_dask:
        with pytest.raises(hs.HeckselectError, match="not a Dask one"):
            trial.fit(frame)
        return
    res = trial.fit(frame)
    assert_same_fit(res, trial.res, 1e-5)
    assert res.method == trial.res.method and res.nobs == trial.res.nobs
    assert res.llf == pytest.approx(trial.res.llf, rel=1e-9)
    np.testing.assert_allclose(res.predict().compute(), trial.res.predict(), 1e-6, 1e-9)


def test_saving_round_trips(trial, tmp_path):
    trial.res.summary()  # a file holds only what has been computed
    trial.res.save(tmp_path / "model")
    assert_same_results(hs.load(tmp_path / "model"), trial.res, trial.new)


def test_pickling_round_trips(trial):
    assert_same_results(pickle.loads(pickle.dumps(trial.res)), trial.res, trial.new)
