"""Heckman sample-selection models, for one selected sample or many domains."""

from heckselect import plots, simulate
from heckselect.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    HeckselectError,
    HeckselectWarning,
    NormalityWarning,
    SpecificationError,
)
from heckselect.models.comparison import compare_families
from heckselect.models.lee import leebounds
from heckselect.models.linear import (
    Heckman,
    HeckmanMultinomialProbit,
    HeckmanOrderedProbit,
    HeckmanProbit,
    heckman,
    heckmprobit,
    heckoprobit,
    heckprobit,
)
from heckselect.models.loading import load
from heckselect.models.panel import HeckmanPanel, heckpanel
from heckselect.models.treatment import HeckmanSwitching, HeckmanTreatment, heckswitch, hecktreat
from heckselect.models.wider import (
    HeckmanInterval,
    HeckmanNegativeBinomial,
    HeckmanPoisson,
    heckinterval,
    hecknegbin,
    heckpoisson,
)
from heckselect.neural.model import NeuralHeckman, heckneural
from heckselect.results.comparison import compare
from heckselect.results.linear import HeckmanResults
from heckselect.results.rubin import pool
from heckselect.results.tables.assembly import table
from heckselect.results.treatment import TreatmentResults

__all__ = [
    "BoundaryWarning",
    "ConvergenceWarning",
    "Heckman",
    "HeckmanInterval",
    "HeckmanMultinomialProbit",
    "HeckmanNegativeBinomial",
    "HeckmanOrderedProbit",
    "HeckmanPanel",
    "HeckmanPoisson",
    "HeckmanProbit",
    "HeckmanResults",
    "HeckmanSwitching",
    "HeckmanTreatment",
    "HeckselectError",
    "HeckselectWarning",
    "NeuralHeckman",
    "NormalityWarning",
    "SpecificationError",
    "TreatmentResults",
    "compare",
    "compare_families",
    "heckinterval",
    "heckman",
    "heckmprobit",
    "hecknegbin",
    "heckneural",
    "heckoprobit",
    "heckpanel",
    "heckpoisson",
    "heckprobit",
    "heckswitch",
    "hecktreat",
    "leebounds",
    "load",
    "plots",
    "pool",
    "simulate",
    "table",
]
