"""The families, by the names that options and saved files use."""

from heckselect.families.base import Family
from heckselect.families.binary import Binary
from heckselect.families.continuous import Continuous
from heckselect.families.multinomial import Multinomial
from heckselect.families.ordered import Ordered

# A family that is named here can be simulated and saved, and takes the contract test.
FAMILIES: dict[str, type[Family]] = {
    "continuous": Continuous,
    "binary": Binary,
    "ordered": Ordered,
    "multinomial": Multinomial,
}
