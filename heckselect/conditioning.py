"""Make each design's columns orthonormal, so that no estimate depends on units or offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from heckselect.blocks import Block, Blocks, Sums
from heckselect.data.collinearity import LEAST_TO_FIT, CollinearError, find_omission
from heckselect.data.dataset import OUTCOME, SELECTION
from heckselect.errors import HeckselectError, listing
from heckselect.numerics.products import transform
from heckselect.outcomes.base import Outcome
from heckselect.types import Floats

# The share of a column's length that the columns before it leave unexplained.
_SAFE_FOR_CHOLESKY = 1e-3
RESPONSE = "\0"  # marks the outcome among the names of its equation's columns


@dataclass(frozen=True)
class Basis:
    """Lower-triangular maps from raw columns to conditioned ones.

    The outcome's raw columns are a constant (with thresholds), x, and y (if it has units). So
    thresholds meet centred regressors, and y becomes its standardised least-squares residual.
    """

    outcome: Floats
    selection: Floats


@dataclass(frozen=True)
class _Triangle:
    """R of a QR decomposition. Adding two gives that of their rows together."""

    r: Any

    def __add__(self, other: "_Triangle") -> "_Triangle":
        rows, r = np.vstack((self.r, other.r)), np.zeros_like(self.r)
        filled = rows.any(axis=0)  # empty cells can be most of the columns
        r[np.ix_(filled, filled)] = np.linalg.qr(rows[:, filled], mode="r")
        return _Triangle(r)


def gram_matrices(block: Block) -> Sums:
    x, z = _weighted_columns(block)
    return x.dot(x.T), z.dot(z.T)


def find_basis(
    raw: Blocks,
    grams: Sums,
    sizes: tuple[float, float],
    names: tuple[Sequence[str], ...],
    outcome: Outcome,
) -> Basis:
    """Factor the Gram matrices, or the rows themselves where squaring would lose too much.

    Raises `CollinearError` with all the columns to omit, of both equations.
    """
    maps, omissions = [], {}
    for side, where in enumerate((OUTCOME, SELECTION)):
        r, failed = lapack.dpotrf(grams[side])
        if failed or not (r.diagonal() ** 2 > _SAFE_FOR_CHOLESKY**2 * grams[side].diagonal()).all():
            r = raw.total(partial(_triangle, side))[0].r
            _refuse_extreme(r, names[side], where)
            has_response = where == OUTCOME and outcome.is_linear
            thresholds = where == OUTCOME and outcome.has_thresholds
            own = slice(len(r) - has_response)
            if omission := find_omission(
                r[own, own], names[side][own], where, sizes[side], thresholds=thresholds
            ):
                omissions[where] = omission
                continue
            if has_response:
                _refuse_exact_outcome(r, names[side])
            r = r * np.sign(r.diagonal())[:, None]
        maps.append(lapack.dtrtri(r)[0].T * sizes[side] ** 0.5)
    if omissions:
        raise CollinearError(omissions)
    return Basis(*maps)


def condition(basis: Basis, outcome: Outcome, raw: Block, out: Block | None = None) -> Block:
    """Writes over the designs of `out`, or of `raw` itself, so that they are held only once."""
    out = out or raw
    transform(basis.outcome, raw.x, out.x)
    transform(basis.selection, raw.z, out.z)
    x = out.x[int(outcome.has_thresholds) : len(out.x) - outcome.is_linear]
    return replace(out, x=x, y=out.x[-1] if outcome.is_linear else out.y)


def squared_lengths(block: Block) -> Sums:
    return tuple(np.vecdot(columns, columns) for columns in _weighted_columns(block))


def _weighted_columns(block: Block) -> tuple[Floats, Floats]:
    if block.weights is None:
        return block.x, block.z
    roots = np.sqrt(block.weights)
    return block.x * roots[: block.x.shape[1]], block.z * roots


def _triangle(side: int, block: Block) -> Sums:
    columns = _weighted_columns(block)[side]
    square = np.zeros((len(columns), len(columns)))
    return (_Triangle(square) + _Triangle(columns.T),)


def _refuse_extreme(r: Floats, names: Sequence[str], where: str) -> None:
    lengths = np.hypot.reduce(r, axis=0)
    if (extreme := (lengths > 1e140) | ((lengths > 0) & (lengths < 1e-140))).any():
        raise HeckselectError(
            f"In {where}, `{names[extreme.argmax()]}` is too large or too small for its variance "
            "to be represented. Rescale it, or look for a code that stands for a missing value."
        )


def _refuse_exact_outcome(r: Floats, names: Sequence[str]) -> None:
    """The outcome is the last column."""
    lengths = np.hypot.reduce(r, axis=0)
    if abs(r[-1, -1]) > LEAST_TO_FIT * lengths[-1]:
        return
    shares = np.abs(solve_triangular(r[:-1, :-1], r[:-1, -1])) * lengths[:-1]
    others = [names[i] for i in (shares > 1e-7 * lengths[-1]).nonzero()[0]]
    is_constant = set(others) <= {"Intercept", "const"}
    fault = "constant" if is_constant else f"an exact function of {listing(others)}"
    raise HeckselectError(
        f"The outcome `{names[-1].removeprefix(RESPONSE)}` is {fault} on the selected rows, "
        "so there is no error to model. Check the outcome and how the selection is coded."
    )
