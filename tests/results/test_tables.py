"""Results in other libraries' tables."""

import numpy as np
from references import MROZ_FORMULA

import heckselect as hs


def test_other_libraries_tables(mroz, tmp_path):
    model = hs.heckman(MROZ_FORMULA, mroz)
    model.fit("twostep").save(tmp_path / "m")
    fits = [model.fit("mle"), hs.load(tmp_path / "m")]
    from maketables import ETable
    from stargazer.stargazer import Stargazer
    from statsmodels.iolib.summary2 import summary_col

    for text in (
        str(summary_col(fits)),
        Stargazer(fits).render_html(),
        ETable(fits).make(type="tex"),
    ):
        assert all(part in text for part in ("outcome.educ", "0.108", "0.109", "rho", "0.147"))
    tidy = fits[0].tidy()
    assert tidy.loc["selection.age", ["equation", "domain", "term"]].tolist() == [
        "selection",
        "inlf",
        "age",
    ]
    np.testing.assert_allclose(tidy["std_err"][:-1], fits[0].bse)
