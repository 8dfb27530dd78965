"""Other libraries' tables know our results, whichever is imported first."""

import subprocess
import sys

import pytest

OURS = "import heckselect as hs"
THEIRS = "from stargazer.stargazer import Stargazer; from maketables import ETable"
NOT_LOADED = "assert not {'stargazer', 'maketables'} & set(sys.modules)"
TABLES = """
drawn = hs.simulate.domains()
fits = [hs.heckman(drawn.formula, drawn.data).fit("twostep")]
print(Stargazer(fits).render_latex(), ETable(fits).make(type="tex"))
"""


@pytest.mark.parametrize("imports", [(OURS, NOT_LOADED, THEIRS), (THEIRS, OURS)])
def test_either_may_be_imported_first(imports):
    code = "\n".join(("import sys", *imports, TABLES))
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.count("lambda") == 2 and "outcome." not in run.stdout
