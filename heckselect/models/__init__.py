"""The models with linear indices, and the loading of saved results."""

from heckselect.models.base import SelectionModel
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

__all__ = [
    "Heckman",
    "HeckmanMultinomialProbit",
    "HeckmanOrderedProbit",
    "HeckmanProbit",
    "SelectionModel",
    "heckman",
    "heckmprobit",
    "heckoprobit",
    "heckprobit",
    "load",
]
