"""The outcome types, by the names that options and saved files use."""

from heckselect.outcomes.base import Outcome
from heckselect.outcomes.binary import Binary
from heckselect.outcomes.continuous import Continuous
from heckselect.outcomes.multinomial import Multinomial
from heckselect.outcomes.ordered import Ordered

OUTCOMES: dict[str, type[Outcome]] = {
    "continuous": Continuous,
    "binary": Binary,
    "ordered": Ordered,
    "multinomial": Multinomial,
}
