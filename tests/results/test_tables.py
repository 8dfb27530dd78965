"""Fits side by side: in our own table, and in other libraries'."""

import re
import warnings

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from references import MROZ_FORMULA

import heckselect as hs

ODD = "=a&b_%<i>$"


@pytest.fixture
def fits(mroz):
    ols = smf.ols("lwage ~ educ + exper + I(exper**2)", mroz).fit()
    return {"OLS": ols, "Heckman": hs.heckman(MROZ_FORMULA, mroz).fit("twostep")}


def row(table, group, label, below=0):
    frame = table.as_frame()
    return frame.iloc[list(frame.index).index((group, label)) + below].tolist()


def test_each_variable_has_one_row(fits, mroz):
    arrays = sm.OLS(mroz["lwage"], sm.add_constant(mroz[["educ"]]), missing="drop").fit()
    effects = fits["Heckman"].get_margeff("conditional")
    table = hs.table(fits | {"arrays": arrays, "effects": effects})
    # The first two are Wooldridge's Table 17.7.
    assert row(table, "", "educ")[:3] == ["0.107***", "0.109***", "0.109***"]
    assert row(table, "", "educ")[3] == f"{effects.margeff['educ']:.3f}***"
    assert row(table, "", "educ", below=1)[:2] == ["(0.014)", "(0.016)"]
    assert row(table, "", "Intercept")[:3] == ["-0.522***", "-0.578*", "-0.185"]
    assert row(table, "", "I(exper ** 2)", below=1)[:2] == ["(0.00039)", "(0.00044)"]
    assert row(table, "Errors", "lambda")[:2] == ["", "0.032"]
    assert row(table, "Errors", "sigma")[1] == "0.664"
    assert row(table, "Fit", "Observations")[:2] == ["428", "753"]
    assert row(table, "Fit", "Selected")[:2] == ["", "428"]
    assert row(table, "Selection equation", "kidslt6")[1] == "-0.868***"
    assert "kidslt6" not in hs.table(fits, selection=False).as_text()
    assert all(row(hs.table(fits, labels={"exper": "Years"}), "", "Years^2"))
    assert row(hs.table(fits, stars=[]), "", "educ") == ["0.107", "0.109"]


def test_regimes_classes_domains_and_effects():
    drawn = hs.simulate.treatment(1000, rho=(0.2, 0.7))
    res = hs.heckswitch(drawn.formula, drawn.data).fit()
    interacted = hs.hecktreat("y ~ x1 * d | d ~ z1", drawn.data).fit()
    effects, ols = res.treatment_effects(), smf.ols("y ~ d * x1", drawn.data).fit()
    table = hs.table([res, effects, interacted, ols], stars=[])
    assert row(table, "", "x2")[:2] == [f"{res.params[f'outcome[{t}].x2']:.3f}" for t in (0, 1)]
    assert row(table, "Errors", "rho")[:2] == [f"{res.params[f'rho[{t}]']:.3f}" for t in (0, 1)]
    assert row(table, "Treatment effects", "ATT")[2] == f"{effects['estimate']['ATT']:.3f}"
    assert all(row(table, "", "x1:d")[3:])
    drawn = hs.simulate.domains(1000, 2, outcome="multinomial")
    res = hs.heckmprobit(drawn.formula, drawn.data).fit("sequential")
    table = hs.table(res, stars=[])
    assert row(table, "Errors", "rho[s2]") == [f"{res.params[f'rho[s2,{j}]']:.3f}" for j in (1, 2)]
    assert row(table, "Selection equation: s2", "z1")[0] == f"{res.params['selection[s2].z1']:.3f}"


def test_a_factors_effects_share_its_dummies_rows(mroz):
    data = mroz.assign(town=mroz["city"] == 1, g=mroz["age"] // 15)
    res = hs.heckman("lwage ~ town + C(g) | inlf ~ educ + kidslt6", data).fit()
    other_base = smf.ols("lwage ~ C(g, Treatment(3))", data).fit()
    table = hs.table([res, res.get_margeff(), other_base], stars=[])
    for dummy in ("town[T.True]", "C(g)[T.3]", "C(g)[T.4]"):
        expected = f"{res.params['outcome.' + dummy]:.3f}"
        assert row(table, "", dummy) == [expected, expected, ""]


def test_dummies_can_be_hidden(mroz):
    res = hs.heckman("lwage ~ educ + C(age // 2) + C(city) | inlf ~ educ + kidslt6", mroz).fit()
    assert row(hs.table([res]), "", "C(age // 2)") == ["yes"]
    assert row(hs.table([res], hide="city"), "", "C(city)") == ["yes"]
    assert "C(age // 2)[T.20]" in hs.table([res], hide=[]).as_text()


def test_every_format_keeps_text_as_text(fits, tmp_path):
    table = hs.table({ODD: fits["Heckman"]}, labels={"educ": ODD}, caption=ODD)
    for suffix in ("txt", "html", "tex", "docx", "xlsx"):
        table.save(tmp_path / f"t.{suffix}")
    assert (tmp_path / "t.txt").read_text().count(ODD) == 4
    for markup in ((tmp_path / "t.html").read_text(), table._repr_html_()):
        assert "<i>" not in markup and markup.count("=a&amp;b_%&lt;i&gt;$") >= 4
    latex = (tmp_path / "t.tex").read_text()
    assert latex.count(r"=a\&b\_\%\textless{}i\textgreater{}\$") == 4
    assert latex.isascii() and "0.109$^{***}$" in latex and r"$\lambda$" in latex
    document = docx.Document(tmp_path / "t.docx")
    (in_word,) = document.tables
    assert document.paragraphs[0].text == ODD
    assert [ODD, "0.109***\n(0.016)"] in [[c.text for c in own.cells] for own in in_word.rows]
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert (ODD, "0.109***") in sheet.values and sheet["A1"].data_type == "s"


def test_a_fits_alerts_are_repeated(mroz):
    data = mroz.assign(three=mroz["kidslt6"] == 3)
    with pytest.warns(hs.HeckselectWarning):
        res = hs.heckman("lwage ~ educ | inlf ~ educ + kidslt6 + three", data).fit()
    with pytest.warns(hs.HeckselectWarning, match=r"Column \(1\) of the table: No finite"):
        assert "not determined" in hs.table([res]).note


def test_a_panel_with_an_instrument_averages_and_a_long_table():
    drawn = hs.simulate.panel(600, n_periods=3)
    data = drawn.data.eval("e = x2 + 0.5 * x1").assign(g=np.arange(1800) % 25)
    res = hs.heckpanel(
        "y ~ x1 + [e ~ x2] | s ~ x1 + z1", data.eval("e = e + sin(g)"), "id", "year"
    ).fit()
    table = hs.table([res])
    assert row(table, "Fit", "Entities") == ["600"] and "year" not in table.as_text()
    assert row(table, "Fit", "First-stage F, e") == [f"{res.first_stage['f_statistic'].item():.1f}"]
    assert float(*row(table, "Fit", "No selection, p")) < 0.05
    with pytest.warns(hs.HeckselectWarning, match="does not have `g`"):
        means = hs.heckman(drawn.formula, data).fit().average(by="g")
    table = hs.table([means], intervals=True, caption="Means")
    expected = "({:.3f}, {:.3f})".format(*means.loc[3, ["lower", "upper"]])
    assert row(table, "", "g = 3", below=1) == [expected] and "*" not in table.as_text()
    assert "longtable" in table.as_latex() and "tabular" not in table.as_latex()


def test_labels_reach_dummies_interactions_groups_and_outcomes(mroz):
    data = mroz.assign(
        town=np.where(mroz["city"], "yes", "no"), old=np.where(mroz.age > 45, "yes", "no")
    )
    res = hs.heckman(
        "lwage ~ educ * C(town) + old | inlf ~ educ + town + old + kidslt6", data
    ).fit()
    labels = {"town": "Town", "educ": "School", "lwage": "Wage", "Selection equation": "Work"}
    table = hs.table([res, res.average(by="town"), res.average(by="old")], labels=labels)
    assert row(table, "", "School x Town: yes")[0] and row(table, "Work", "Town: yes")[0]
    assert row(table, "", "old[T.yes]")[0]
    assert list(map(bool, row(table, "", "Town = yes"))) == [False, True, False]
    assert list(map(bool, row(table, "", "old = yes"))) == [False, False, True]
    assert {outcome for _, outcome in table.as_frame()} == {"Wage"}


def test_averages_and_effects_name_their_fit(tmp_path):
    drawn = hs.simulate.treatment(1000)
    res = hs.hecktreat(drawn.formula, drawn.data).fit(cov_type="HC0")
    res.average().to_parquet(tmp_path / "means")
    means = pd.read_parquet(tmp_path / "means")
    table = hs.table([means, res.average(treatment=1), res.treatment_effects()])
    assert row(table, "Fit", "Observations") == ["1,000"] * 3
    assert row(table, "Fit", "Standard errors") == ["robust"] * 3
    assert row(table, "Fit", "Mean of") == ["population", "population with treatment=1", ""]
    assert row(table, "", "Mean")[1] == row(table, "", "treatment = 1")[0]
    assert row(table, "", "Mean")[1] == f"{means['estimate'][1]:.3f}"


def test_a_column_says_what_it_is(mroz):
    data = mroz.assign(g=np.array(["a", "b", "c"])[mroz["age"] % 3])
    res = hs.heckman(
        "log(wage) ~ log(educ) + C(g, Treatment('c')) | inlf ~ educ + kidslt6", data
    ).fit()
    ols = smf.ols("lwage ~ np.log(educ)", data).fit()
    effects = res.get_margeff(at={"educ": 12}, exponentiate=True)
    means = res.average(at={"g": "b"}, data=data.assign(educ=9), exponentiate=True)
    shared = {"g": "Group", "educ": "School", "wage": "Wage", "for another table": "Unused"}
    table = hs.table([res, ols, effects, means], labels=shared)
    assert [title for _, title in table.as_frame()] == ["log(Wage)", "lwage", "Wage", "Wage"]
    assert all(row(table, "", "log(School)")[:2])
    assert row(table, "", "Group: b (against c)")[0] and row(table, "", "Group: b")[2]
    assert "g from a" in table.note
    assert row(table, "Fit", "At") == ["", "", "School = 12", "Group = b"]
    assert row(table, "Fit", "Averaged over") == ["", "", "", "given rows"]
    with pytest.warns(hs.HeckselectWarning, match="`kidslt`, which the table lacks"):
        hs.table(res, labels=shared | {"kidslt": "Infants"})


def test_the_note_has_the_intervals_own_level(fits):
    means = fits["Heckman"].average(alpha=0.1)
    assert hs.table([means, means], intervals=True).note.startswith("90% intervals")
    assert hs.table([fits["Heckman"].tidy(0.1)], intervals=True).note.startswith("90%")
    unlike = pd.concat([means, fits["Heckman"].average("conditional", alpha=0.1)])
    assert hs.table([unlike], intervals=True).note.startswith("Intervals")
    with pytest.raises(hs.HeckselectError, match="90% and 95% intervals"):
        hs.table([means, fits["Heckman"]], intervals=True)


def test_a_multinomial_logit_stands_beside_the_probit():
    from maketables import ETable

    drawn = hs.simulate.domains(1000, outcome="multinomial")
    logit = smf.mnlogit("y ~ x1 + x2", drawn.data.dropna()).fit(disp=False)
    res = hs.heckmprobit(drawn.formula, drawn.data).fit()
    table = hs.table([logit, res], stars=[], intervals=True, labels={"2": "Bus"})
    assert [name for name, _ in table.as_frame()] == ["(1) 1", "(1) Bus", "(2) 1", "(2) Bus"]
    assert row(table, "", "x2")[:2] == [f"{own:.3f}" for own in logit.params.loc["x2"]]
    lower, upper = logit.conf_int().iloc[4]
    assert row(table, "", "x1", below=1)[1] == f"({lower:.3f}, {upper:.3f})"
    assert row(table, "Fit", "Base class") == ["0"] * 4
    assert "rho (1)" in ETable([res]).make(type="tex")


def test_linearmodels_fits_have_their_outcome_and_errors():
    from linearmodels import IV2SLS, PanelOLS

    data = hs.simulate.panel(200, n_periods=3).data.dropna()
    within = PanelOLS.from_formula("y ~ x1 + EntityEffects", data.set_index(["id", "year"]))
    fits = [within.fit(cov_type="clustered", cluster_entity=True)]
    fits.append(IV2SLS.from_formula("y ~ 1 + [x1 ~ x2]", data).fit())
    table = hs.table(fits, stars=[])
    assert [outcome for _, outcome in table.as_frame()] == ["y", "y"]
    assert row(table, "", "x1") == [f"{own.params['x1']:.3f}" for own in fits]
    assert row(table, "Fit", "Standard errors") == ["clustered", "robust"]


def test_a_panels_probits_fold_where_they_are_long():
    drawn = hs.simulate.panel(600, n_periods=5)
    res = hs.heckpanel(drawn.formula, drawn.data, "id", "year").fit()
    statistic = res.wald_test_terms().table["statistic"]["selection.year:z1"]
    assert f"5 columns: chi2(5) = {statistic:.2f}" in str(res.summary())
    assert "year[2]:z1" not in str(res.summary())
    assert "year[2]:z1" in str(res.summary(all_levels=True))


def test_no_estimate_takes_anothers_place(fits, mroz):
    series = fits["Heckman"].model.fit("twostep", series=2)
    for name, value in series.params.filter(like="series").items():
        assert row(hs.table(series, stars=[]), "Errors", name) == [f"{value:.3f}"]
    named = hs.heckman("lwage ~ const | inlf ~ educ + kidslt6", mroz.eval("const = exper")).fit()
    for name in ("const", "Intercept"):
        assert row(hs.table(named, stars=[]), "", name) == [
            f"{named.params['outcome.' + name]:.3f}"
        ]
    means = fits["Heckman"].average()
    with pytest.raises(hs.HeckselectError, match="two rows named"):
        hs.table([pd.concat([means, means])])
    bands = fits["Heckman"].average(by=pd.cut(mroz["age"], range(30, 64, 2), right=False))
    assert row(hs.table([bands]), "", "age = [58, 60)") == [f"{bands['estimate'].iloc[-2]:.3f}"]


def test_dummies_from_other_bases_give_a_warning(mroz):
    data = mroz.assign(g=np.array(["a", "b", "c"])[mroz["age"] % 3])
    whole, part = (smf.ols("lwage ~ g", own).fit() for own in (data, data.query("g != 'a'")))
    with pytest.warns(hs.HeckselectWarning, match="different dummies for `g`"):
        hs.table([whole, part])
    means = smf.ols("lwage ~ 0 + g", data).fit()
    assert row(hs.table([whole, means], labels={"g": "G"}), "", "G: b (g[b])")[1]


def test_pooled_fits_and_bounds(fits, mroz):
    res = fits["Heckman"]
    table = hs.table([res, hs.pool([res, res])], selection=False)
    assert row(table, "Errors", "sigma") == ["0.664"] * 2 and "kidslt6" not in table.as_text()
    assert row(table, "", "educ") == ["0.109***"] * 2
    assert row(table, "Fit", "Imputations") == ["", "2"]
    bounds = hs.leebounds("lwage ~ city", mroz)
    table = hs.table([bounds])
    assert row(table, "Treatment effects", "lower bound") == [f"{bounds.params['lower']:.3f}"]
    assert row(table, "Fit", "95% interval for the effect") == [
        "{:.4g} to {:.4g}".format(*bounds.conf_int())
    ]


def test_a_quoted_name_and_a_hidden_factor_have_one_row(mroz):
    data = mroz.assign(**{"my var": mroz["educ"], "st": mroz["age"] // 10})
    res = hs.heckman("lwage ~ Q('my var') + C(st) | inlf ~ educ + kidslt6", data).fit()
    table = hs.table([res, res.get_margeff()], hide="st", labels={"my var": "Age \u2265 \u03c3"})
    assert row(table, "", "C(st)") == ["yes"] * 2
    assert len(set(row(table, "", "Age \u2265 \u03c3"))) == 1
    assert r"Age $\ge$ $\sigma$" in table.as_latex()


def test_a_negative_binomials_alpha_has_one_row():
    drawn = hs.simulate.domains(1000, outcome="negbin")
    plain = smf.negativebinomial("y ~ x1", drawn.data).fit(disp=False)
    res = hs.hecknegbin(drawn.formula, drawn.data).fit("mle")
    expected = [f"{own.params['alpha']:.3f}" for own in (plain, res)]
    assert row(hs.table([plain, res]), "Errors", "alpha") == expected


def test_a_regressor_named_sigma_keeps_its_own_row(mroz):
    res = hs.heckman(
        "lwage ~ sigma | inlf ~ sigma + age + kidslt6", mroz.eval("sigma = educ")
    ).fit()
    assert res.model.exog_names[:2] == ["Intercept", "outcome.sigma"]
    assert res.tabular().params.index.is_unique


def test_the_distributions_are_named_where_they_differ():
    drawn = hs.simulate.domains(1500)
    options = {}, {"copula": "clayton"}, {"margin": "logistic", "link": "logit"}, {"errors": "t"}
    with warnings.catch_warnings(action="ignore"):
        fits = [hs.heckman(drawn.formula, drawn.data, **own).fit("mle") for own in options]
        table = hs.table([*fits, fits[0].model.fit("twostep")])
    assert row(table, "Fit", "Distribution") == ["normal", "normal", "logistic", "t", ""]
    assert row(table, "Fit", "Copula") == ["normal", "clayton", "normal", "t", ""]
    assert row(table, "Fit", "Selection link") == ["probit", "probit", "logit", "t", "probit"]
    assert "gets no stars" in table.note
    assert not re.search("Copula|link|Distribution|no stars", str(hs.table(fits[0])))


def test_an_assumed_rho_is_no_evidence_of_selection():
    drawn = hs.simulate.domains(1500, 2, rho=0.7)
    res = hs.heckman(drawn.formula, drawn.data).fit(fix_rho={"s1": 0.3})
    held, free = (row(hs.table(res), "Errors", f"lambda[{own}]")[0] for own in res.domains)
    assert "*" not in held and "*" in free


def test_a_hidden_trend_is_no_set_of_dummies(mroz):
    fits = [smf.ols(f"hours ~ educ + {term}", mroz).fit() for term in ("C(kidslt6)", "kidslt6")]
    table = hs.table(fits, hide="kidslt6")
    assert row(table, "", "C(kidslt6)") == ["yes", ""] and row(table, "", "kidslt6") == ["", "yes"]


def test_a_conditional_mean_says_that_it_is_over_all_rows(fits):
    table = hs.table([fits["Heckman"].average("unselected")])
    assert row(table, "Fit", "Averaged over") == ["all rows"]


def test_statsmodels_thresholds_are_ours_without_selection():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    drawn = hs.simulate.domains(1500, outcome="ordered")
    ours = hs.heckoprobit(drawn.formula, drawn.data).fit(fix_rho=0)
    model = OrderedModel.from_formula("y ~ x1 + x2", drawn.data.dropna(), distr="probit")
    table = hs.table([ours, model.fit(method="newton", disp=False)], selection=False, digits=4)
    cells = table.as_frame().loc["Errors"]
    assert row(table, "Errors", "cut2")[1] and cells.iloc[:4, 0].equals(cells.iloc[:4, 1])


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_statsmodels_variances_counts_and_failures(mroz):
    workers = mroz.dropna(subset="wage").assign(n=2)
    mixed = smf.mixedlm("wage ~ exper", workers, groups="educ").fit(method="powell")
    table = hs.table([mixed, smf.glm("wage ~ exper", workers, freq_weights=workers["n"]).fit()])
    assert row(table, "Fit", "educ Var")[0] == f"{mixed.cov_re.iloc[0, 0]:.4g}"
    assert row(table, "Fit", "Observations") == ["428", "856"]
    with pytest.warns(hs.HeckselectWarning, match="did not converge"):
        hs.table(smf.logit("inlf ~ educ", mroz).fit(maxiter=1, disp=False))


def test_pooled_fits_of_statsmodels_stand_as_single_ones_do(mroz):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    for res in (
        OrderedModel.from_formula("kidslt6 ~ age", mroz).fit(method="newton", disp=False),
        smf.negativebinomial("kidsge6 ~ age", mroz).fit(disp=False),
        smf.mixedlm("exper ~ educ", mroz, groups="age").fit(method="powell"),
    ):
        cells = hs.table([res, hs.pool([res, res])]).as_frame()
        estimates = cells.drop("Fit", level=0)
        assert estimates.iloc[:, 0].equals(estimates.iloc[:, 1])
        assert "Var" not in str(hs.pool([res, res]))


def test_other_models_say_what_they_are(mroz):
    data = mroz.assign(works=mroz["inlf"].map({0: "no", 1: "yes"}), w=mroz["age"] / 7)
    binomial = smf.glm("works ~ educ", data, family=sm.families.Binomial(), freq_weights=data["w"])
    table = hs.table(
        [
            smf.quantreg("I(faminc / 1000) ~ educ", data).fit(q=0.25),
            binomial.fit(),
            smf.logit("inlf ~ educ", data).fit_regularized(alpha=1, disp=False),
        ]
    )
    assert row(table, "Fit", "Method") == ["QuantReg, 0.25", "GLM, binomial, logit", "Logit"]
    assert row(table, "Fit", "Observations") == ["753"] * 3
    assert row(table, "Fit", "Standard errors")[0] == "" and "nan" not in str(table)
    assert "works[no]" in str(table) and "works[yes]" not in str(table)


def test_refusals(fits, tmp_path):
    for call, message in (
        (lambda: hs.table([fits["Heckman"].model]), r"Call fit\(\) on"),
        (lambda: hs.table([]), "at least one"),
        (lambda: hs.table(fits, hide="edu"), "`hide` has `edu`"),
        (lambda: hs.table(fits, labels={"edu": "School"}), "`labels`"),
        (lambda: hs.table(fits, hide=False), "list of variables"),
        (lambda: hs.table(fits, stars=["0.05"]), "list of p-values"),
        (lambda: hs.table(fits, stars=True), "list of p-values"),
        (lambda: hs.table(fits).save(tmp_path / "t.pdf"), "must end in"),
    ):
        with pytest.raises(hs.HeckselectError, match=message):
            call()


@pytest.mark.parametrize("powers", [1, 2, 3])  # with 2, as many parameters as the normal model
def test_summary_col_names_a_series_fit_by_its_own_parameters(fits, powers):
    from statsmodels.iolib.summary2 import summary_col

    model = fits["Heckman"].model
    series = model.fit("twostep", series=powers)
    for res in (series, series.model.fit("mle"), model.fit("mle")):
        shown = summary_col([res]).tables[0].iloc[:, 0]
        for name, value in res.params.items():
            assert shown[name.removeprefix("outcome.")] == f"{value:.4f}"


def test_other_libraries_tables(fits, tmp_path):
    from maketables import ETable
    from stargazer.stargazer import Stargazer
    from statsmodels.iolib.summary2 import summary_col

    fits["Heckman"].save(tmp_path / "m")
    both = [fits["OLS"], hs.load(tmp_path / "m")]
    for text in (
        str(summary_col(both, stars=True, float_format="%.3f")),
        str(summary_col([both[0], both[1].tabular()], stars=True, float_format="%.3f")),
        Stargazer(both).render_latex(),
        Stargazer([both[0], both[1].tabular()]).render_latex(),
        ETable(both, coef_fmt="b* (se)").make(type="tex"),
    ):
        assert re.search(r"\n ?educ\b[^\n]*0\.107[^\n]*0\.109", text)
        assert "lambda" in text and "*" not in re.search(r"sigma[^\n]*0\.664[^\n]*", text)[0]
    assert re.search(r"lambda +0\.0323 \(0\.1336\)", str(summary_col(list(fits.values()))))
    tidy = fits["Heckman"].tidy()
    assert tidy.loc["selection.age", "equation":"domain"].tolist() == ["selection", "inlf"]
    np.testing.assert_allclose(tidy["std_err"][:-1], fits["Heckman"].bse)
