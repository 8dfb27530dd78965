"""Summaries and plots of fits with many columns."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import heckselect as hs
from heckselect.postestimation.terms import term_of


@pytest.mark.parametrize(
    ("column", "term"),
    [
        ("C(g, levels=[1, 2])[T.2]", "C(g, levels=[1, 2])"),
        ("x:g[T.a:b]:bs(v, df=4)[3]", "x:g:bs(v, df=4)"),
        ("pd.cut(x, 3)[T.(0.5, 1.0]]:v", "pd.cut(x, 3):v"),
        ("I(x[0])", "I(x[0])"),
        ("year[2]:mean(C(g)[T.b])", "year:mean(C(g))"),
    ],
)
def test_a_columns_term(column, term):
    assert term_of(column) == term


@pytest.mark.parametrize("n_levels", [15, 110])
def test_a_long_factor_folds_to_its_joint_test(n_levels):
    data = hs.simulate.domains(4000).data.assign(g=np.arange(4000) % n_levels)
    res = hs.heckman("y ~ x1 + C(g) | s ~ x1 + z1", data).fit()
    rows = pd.Series(res.params.index).str.contains("C(g)", regex=False)
    expected = res.wald_test(np.eye(len(rows))[rows])
    table = res.wald_test_terms(skip_single=True).table
    assert table.index.tolist() == ["outcome.C(g)"] and res.df_model == n_levels
    np.testing.assert_allclose(table.iloc[0], [expected.statistic, expected.pvalue, n_levels - 1])
    assert res.wald_test_terms().table["statistic"]["selection.z1"] == pytest.approx(
        res.tvalues["selection.z1"] ** 2
    )
    summary, line = res.summary(), f"{n_levels - 1} columns: chi2({n_levels - 1})"
    for text in (summary.as_text(), summary.as_html(), summary.as_latex()):
        assert line in text and "T.3" not in text and "x1" in text
    assert "T.3" in res.summary(all_levels=True).as_text()
    assert "<code>fit(&quot;mle&quot;)</code>" in summary.as_html()
    assert [label.get_text() for label in hs.plots.coefficients(res).get_yticklabels()] == ["x1"]


def test_forty_slopes_have_room():
    drawn = hs.simulate.domains(2000, n_regressors=40)
    ax = hs.plots.coefficients(hs.heckman(drawn.formula, drawn.data).fit())
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) == 40 and not any(a.overlaps(b) for a, b in pairwise(boxes))
