"""Heckman sample-selection models, for one selected sample or many domains."""

from heckselect.errors import HeckselectError, HeckselectWarning

__all__ = ["HeckselectError", "HeckselectWarning"]
