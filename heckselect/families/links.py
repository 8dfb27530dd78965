"""Maps between a parameter as it is reported, and the unconstrained value that is estimated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from heckselect.numerics import jets
from heckselect.numerics.jets import Jet
from heckselect.numerics.normal import NUMPY
from heckselect.numerics.types import Floats


@dataclass(frozen=True)
class Link:
    """Wald intervals are symmetric on the working scale, so that they stay within range."""

    to_reported: Callable[[Jet], Jet]
    to_working: Callable[[Floats], Floats]
    can_be_zero: bool = True  # and so "it is 0" is a hypothesis

    def reported(self, working: Floats) -> tuple[Floats, Floats]:
        """The reported values, and the derivative of each in its working value."""
        found = self.to_reported(Jet(working, {0: 1.0}, None, NUMPY))
        return found.value, found.first[0]


def _unchanged(value: Jet) -> Jet:
    return value


IDENTITY = Link(_unchanged, np.asarray)
LOG = Link(jets.exp, np.log, can_be_zero=False)
ATANH = Link(jets.tanh, np.arctanh)
