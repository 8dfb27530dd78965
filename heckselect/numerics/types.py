"""Array types shared by the whole package."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

# The names tell the reader the dtype. NumPy's stubs cannot follow it through reductions.
Floats: TypeAlias = NDArray[Any]
Integers: TypeAlias = NDArray[Any]
Booleans: TypeAlias = NDArray[Any]
Positions: TypeAlias = slice | Integers
Matrix: TypeAlias = Any  # a NumPy array or a SciPy sparse one, which has no stubs

# An array of any library, and that library's array-API namespace with `special` added.
Array: TypeAlias = Any
Namespace: TypeAlias = Any
