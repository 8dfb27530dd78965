"""Every public name has a docstring, which describes each of its parameters."""

import dataclasses
import inspect
import re
from functools import cached_property

import pytest

import heckselect as hs
import heckselect.sklearn
from heckselect.models.lee import LeeBounds
from heckselect.neural.results import NeuralResults
from heckselect.postestimation.diagnostics import Diagnostics
from heckselect.postestimation.effects import MarginalEffects
from heckselect.postestimation.intervals import Prediction
from heckselect.postestimation.profile import Profile
from heckselect.postestimation.render import Summary
from heckselect.results.rubin import Combined
from heckselect.results.tables.formats import RegressionTable

# The user receives these, and never calls their constructors.
RETURNED = [hs.HeckmanResults, NeuralResults, Diagnostics, MarginalEffects]
RETURNED += [Prediction, Profile, Summary, Combined]
RETURNED += [hs.TreatmentResults, LeeBounds, RegressionTable]


def public_objects():
    modules = hs, hs.plots, hs.simulate, heckselect.sklearn
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    for own in exported + RETURNED:
        yield own
        for name in dir(own) if inspect.isclass(own) else ():
            member = getattr(own, name, None)
            member = member.fget if isinstance(member, property) else member
            member = member.func if isinstance(member, cached_property) else member
            is_ours = str(getattr(member, "__module__", "")).startswith("heckselect")
            if not name.startswith("_") and is_ours and inspect.isroutine(member):
                yield member


def parameters(own):
    if dataclasses.is_dataclass(own):
        return [field.name for field in dataclasses.fields(own) if not field.name.startswith("_")]
    if inspect.ismodule(own) or own in RETURNED:
        return []
    if inspect.isclass(own) and issubclass(own, Exception):
        return []
    named = inspect.signature(own).parameters.values()
    return [p.name for p in named if p.name != "self" and "*" not in str(p).partition(":")[0]]


PUBLIC = {getattr(own, "__qualname__", own.__name__): own for own in public_objects()}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_describes_every_parameter(name):
    text = inspect.cleandoc(PUBLIC[name].__doc__ or "")
    assert text and not re.search(r"^\{\w+\}$", text, re.M)
    entries = re.findall(r"^(\w+(?:, \w+)*)(?: : .*)?\n    \S", text, re.M)
    assert set(parameters(PUBLIC[name])) <= set(", ".join(entries).split(", "))


@pytest.mark.parametrize(
    ("build", "outcome", "words"),
    [
        (hs.heckman, "continuous", "continuous outcome"),
        (hs.heckprobit, "binary", "binary outcome"),
        (hs.heckoprobit, "ordered", "ordered probit"),
        (hs.heckmprobit, "multinomial", "multinomial probit"),
    ],
)
def test_each_model_has_its_own_text_and_sees_the_callers_variables(build, outcome, words):
    def halved(x):
        return x / 2

    assert words in build.__doc__.splitlines()[0]
    model = build("y ~ halved(x1) | s ~ z1", hs.simulate.domains(200, outcome=outcome).data)
    assert "halved(x1)" in model.info.layout.outcome_columns
