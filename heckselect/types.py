"""Array types shared by the whole package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Booleans: TypeAlias = NDArray[np.bool_]

# An array of any library, and that library's array-API namespace with `special` added.
Array: TypeAlias = Any
Namespace: TypeAlias = Any
