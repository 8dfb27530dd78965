"""Heckman sample-selection models, for one selected sample or many domains."""

from heckselect import simulate
from heckselect.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    HeckselectError,
    HeckselectWarning,
    SpecificationError,
)
from heckselect.models import Heckman, heckman
from heckselect.results.linear import HeckmanResults

__all__ = [
    "BoundaryWarning",
    "ConvergenceWarning",
    "Heckman",
    "HeckmanResults",
    "HeckselectError",
    "HeckselectWarning",
    "SpecificationError",
    "heckman",
    "simulate",
]
