"""Fits side by side, and their quantile residuals."""

import numpy as np
import pytest
from scipy import stats

import heckselect as hs

pytestmark = pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")


def test_the_table_holds_each_fits_own_figures(mroz):
    formula = "lwage ~ educ + exper | inlf ~ educ + exper + nwifeinc + age + kidslt6"
    found = hs.compare_families(formula, mroz)
    assert len(found.table) == 10 and np.isnan(found.table.loc["two-step", "bic"])
    res = hs.heckman(formula, mroz, copula="frank").fit()
    expected = res.bic, res.ancillary.loc["tau", "estimate"], res.average()["estimate"].item()
    np.testing.assert_allclose(found.table.loc["frank"], [*expected, *res.params.iloc[1:3]])
    rho = hs.heckman(formula, mroz).fit("mle", search="global").conf_int().loc["rho", 1]
    assert found.upper.loc["normal", "tau"] == pytest.approx(2 / np.pi * np.arcsin(rho))
    assert found.spread.loc["educ", "greatest"] == found.table["educ"].max()
    text = " ".join(str(found).split())
    assert text.index("average: from") < text.index("BIC") and "The sign of `tau` depends" in text
    assert len(hs.plots.comparison(found)) == 5


def test_forty_slopes_are_drawn_in_rows():
    drawn = hs.simulate.domains(2000, n_regressors=40)
    model = hs.heckman(drawn.formula, drawn.data)
    axes = hs.plots.comparison(hs.compare([model.fit("twostep"), model.fit("sequential")]))
    assert len(axes) > 40 and axes == axes[0].figure.axes and axes[0].figure.get_figwidth() < 13


def test_slopes_are_effects_where_links_differ_and_other_rows_are_refused():
    drawn = hs.simulate.domains(800, margin="gamma")
    fits = [
        hs.heckman(drawn.formula, drawn.data, margin=own).fit() for own in ("gamma", "logistic")
    ]
    found = hs.compare(fits)
    assert found.table.loc["gamma", "x1"] == pytest.approx(fits[0].get_margeff().margeff["x1"])
    with pytest.raises(hs.HeckselectError, match="same outcome and rows"):
        hs.compare([*fits, hs.heckman(drawn.formula, drawn.data.head(500)).fit()])
    with pytest.raises(hs.HeckselectError, match="list or a dict"):
        hs.compare(fits[0])


def test_residuals_are_normal_under_the_right_family_only():
    drawn = hs.simulate.domains(4000, 2, margin="sinh-arcsinh")
    right, wrong = (hs.heckman(drawn.formula, drawn.data, **own) for own in (drawn.options, {}))
    residuals = right.fit().quantile_residuals()
    assert (
        residuals.notna().to_numpy().tolist() == (drawn.data[["s1", "s2"]] == 1).to_numpy().tolist()
    )
    assert stats.kstest(residuals["s2"].dropna(), "norm").pvalue > 0.01
    res = wrong.fit("twostep")
    assert stats.kstest(res.quantile_residuals("s2").dropna(), "norm").pvalue < 1e-4
    assert "compare_families" in str(res.diagnostics())
    assert len(hs.plots.qq(res, domain="s1").lines[0].get_xdata()) == drawn.data["s1"].sum()


def test_with_no_dependence_they_are_the_standardised_residuals():
    drawn = hs.simulate.domains(300, sigma=50)
    data = drawn.data.set_axis(np.arange(300)[::-1])
    res = hs.heckman(drawn.formula, data).fit(fix_rho=0)
    np.testing.assert_allclose(res.quantile_residuals(), res.resid / res.params["sigma"], 1e-8)
    assert res.quantile_residuals().index.equals(data.index)


def test_discrete_outcomes_are_drawn_within_their_step():
    drawn = hs.simulate.domains(3000, outcome="binary")
    res = hs.heckprobit(drawn.formula, drawn.data).fit()
    residuals = res.quantile_residuals(seed=1)
    edges = stats.norm.isf(res.predict(which="conditional"))
    assert ((residuals > edges) == drawn.data["y"])[drawn.data["s"] == 1].all()
    assert stats.kstest(residuals.dropna(), "norm").pvalue > 0.01
    assert not residuals.equals(res.quantile_residuals(seed=2))
