"""Imputed outcomes, and Rubin's rules."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from surveys import FORMULA, survey

import heckselect as hs

DATA = survey()
MODELS = {"continuous": hs.heckman, "binary": hs.heckprobit, "ordered": hs.heckoprobit}
MODELS["multinomial"] = hs.heckmprobit


@pytest.mark.parametrize(
    ("outcome", "n_domains"), [*((name, 1) for name in MODELS), ("continuous", 2), ("ordered", 2)]
)
def test_imputed_outcomes_look_like_the_unseen_ones(outcome, n_domains):
    drawn = hs.simulate.domains(
        1000 if outcome == "multinomial" else 3000, n_domains, outcome=outcome, rho=0.7
    )
    data, is_unseen = drawn.data, drawn.data["y"].isna()
    completed = MODELS[outcome](drawn.formula, data).fit("sequential").impute(30)
    assert all(own["y"][~is_unseen].equals(data["y"].dropna()) for own in completed)
    for power in (1, 2):
        found = [(own["y"][is_unseen] ** power).mean() for own in completed]
        truth = (data["y_full"][is_unseen] ** power).mean()
        assert abs(np.mean(found) - truth) < 4 * np.std(found, ddof=1)
    assert data["y"].isna().equals(is_unseen)


def test_domains_that_exclude_each_other():
    """They are two bands of one latent index, and the unselected rows lie between them."""
    rng, n = np.random.default_rng(0), 20_000
    u, v, z = rng.standard_normal((3, n))
    index = z + 0.8 * u + 0.6 * v
    site = np.select([index > 0.8, index < -0.8], ["high", "low"], None)
    data = pd.DataFrame({"z": z, "site": site, "y": np.where(pd.isna(site), np.nan, u)})
    (completed,) = hs.heckman("y ~ 1 | site ~ z", data).fit("mle").impute(1)
    is_unseen = pd.isna(site)
    assert (
        stats.ks_2samp(
            *(own[is_unseen] + 0.8 * z[is_unseen] for own in (completed["y"], u))
        ).statistic
        < 0.04
    )


def test_a_row_that_was_all_but_certain_to_be_selected_gets_a_low_outcome():
    data = survey(n=20_000)
    data.loc[0, ["z1", "x1", "x2", "s", "y"]] = -5, 0, 0, 0, np.nan
    res = hs.heckman(FORMULA, data).fit("twostep")
    found = np.mean([own.loc[0, "y"] for own in res.impute(12)])
    assert res.predict(data.head(1)).item() - found > 1


def test_the_draws_carry_the_parameters_uncertainty():
    res = hs.heckman(FORMULA, DATA).fit()
    combined = hs.pool(smf.ols("y ~ x1 + x2", own).fit() for own in res.impute(150))
    np.testing.assert_allclose(combined.bse, res.bse.iloc[:3], 0.15)
    assert np.abs((combined.params.to_numpy() - res.params.iloc[:3]) / res.bse.iloc[:3]).max() < 0.3
    assert res.impute(2, seed=4)[1].equals(res.impute(2, seed=4)[1])


def test_logarithms_fillers_and_labels():
    data = DATA.assign(wage=np.exp(DATA["y"]).fillna(0), z1=DATA["z1"].mask(DATA.index < 20))
    res = hs.heckman("np.log(wage) ~ x1 + x2 | s ~ x1 + x2 + z1", data).fit()
    with pytest.warns(hs.HeckselectWarning, match="still missing on"):
        (completed,) = res.impute(1)
    assert completed["wage"].isna().equals(data["z1"].isna() & (data["s"] == 0))
    assert completed["wage"].min() > 0
    ordered = survey("ordered")
    ordered["y"] = pd.cut(ordered["y"], [-1, 0, 1, 2])
    (completed,) = hs.heckoprobit(FORMULA, ordered).fit().impute(1)
    assert completed["y"].dtype == ordered["y"].dtype and completed["y"].notna().all()
    binary = survey("binary")
    binary["y"] = binary["y"].map({0: "no", 1: "yes"})
    assert set(hs.heckprobit(FORMULA, binary).fit().impute(1)[0]["y"]) == {"no", "yes"}


def test_arrays_give_the_same_outcomes():
    z = sm.add_constant(DATA[["x1", "x2", "z1"]])
    (found,) = hs.Heckman(DATA["y"], z.iloc[:, :3], DATA["s"], z).fit().impute(1)
    np.testing.assert_allclose(
        found["y"], hs.heckman(FORMULA, DATA).fit().impute(1)[0]["y"], atol=1e-6
    )


def test_rubins_rules_by_hand():
    completed = hs.heckman(FORMULA, DATA.head(200)).fit("mle").impute(5)
    fits = [smf.ols("y ~ x1", own).fit() for own in completed]
    combined, slopes = hs.pool(fits), np.array([fit.params["x1"] for fit in fits])
    between = 1.2 * slopes.var(ddof=1)
    total = np.mean([fit.bse["x1"] ** 2 for fit in fits]) + between
    old, observed = 4 * (total / between) ** 2, 199 / 201 * 198 * (1 - between / total)
    df = old * observed / (old + observed)
    np.testing.assert_allclose(
        combined.conf_int().loc["x1"], stats.t.interval(0.95, df, slopes.mean(), total**0.5)
    )
    assert combined.pvalues["x1"] == pytest.approx(2 * stats.t.sf(slopes.mean() / total**0.5, df))
    assert "Rubin" in combined.summary().as_html()


@pytest.mark.parametrize("copula", ["normal", "plackett", "gumbel", "clayton"])
def test_equal_fits_pool_to_the_same_tests_and_intervals(copula):
    drawn = hs.simulate.domains(1500, copula=copula, rho=0.3)
    res = hs.heckman(drawn.formula, drawn.data, copula=copula).fit("mle")
    pooled = hs.pool([res, res])
    expected = res.tidy().loc[res.params.index, list(pooled.summary_frame())]
    np.testing.assert_allclose(pooled.summary_frame(), expected, atol=1e-9)
    assert ("Copula" in str(hs.table(pooled))) == (copula != "normal")
    with pytest.raises(hs.HeckselectError, match="different distributions"):
        hs.pool([res, hs.heckman(drawn.formula, drawn.data, copula=copula, link="logit").fit()])


def test_our_own_results_and_tables_pool():
    res = hs.heckman(FORMULA, DATA).fit("mle", fix_rho=0.4)
    same = hs.pool([res, res])
    pd.testing.assert_frame_equal(same.conf_int(), res.conf_int())
    table = res.average(by="g")
    pd.testing.assert_frame_equal(hs.pool([table, table]).summary_frame(), table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hs.heckprobit("I(y > 0) ~ x1 | s ~ z1", DATA).fit().impute(), "no column to fill"),
        (lambda: hs.heckman(FORMULA, DATA).fit().impute(0), "`m`"),
        (
            lambda: (
                hs.heckman(FORMULA, DATA.dropna(), reference=DATA, population_size=1800)
                .fit()
                .impute()
            ),
            "no unselected rows",
        ),
        (lambda: hs.pool([smf.ols("y ~ 1", DATA).fit()]), "at least two"),
        (lambda: hs.pool([DATA, DATA]), "Fit your model"),
        (
            lambda: hs.pool(smf.ols(f"y ~ {x}", DATA).fit() for x in ("x1", "x2")),
            "differ in `x1`, `x2`",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hs.HeckselectError, match=message):
        call()
