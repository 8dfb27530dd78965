"""The probability of choosing a class and being selected, as a double integral.

Class c is chosen if ε_j < ε_c + d_j for the K other classes, with independent standard normal ε.
The row is selected if W = g + Σ ρ_j ε_j + τν > 0, where τ² = 1 − Σ ρ_j². Given ε_c the other
errors are independent, so with r_j = ρ_c − ρ_j,

    M(z) = E[exp(zW); c] = exp(zg + z²/2) ∫ φ(x) Π_j Φ(x + d_j + z r_j) dx,
    P(c, W > 0) = 1/2πi ∫ M(z)/z dz, up the line Re z = θ > 0.

The midpoint rule converges geometrically on both. With step h on the line it misses the pole by
M(0)/(1 + exp(2πθ/h)), and adding that makes it valid for any θ. The line passes through the
minimum of M, where the terms do not cancel, so tails keep their relative accuracy.

Rows lie along the first axis here, and classes along the second.
"""

import math
from typing import NamedTuple

import numpy as np

from heckselect.numerics.chunks import by_chunks, row_slices
from heckselect.numerics.complex_normal import complex_cdf, polar
from heckselect.numerics.normal import LOG_SQRT_2PI, NUMPY, log_cdf_and_mills
from heckselect.numerics.quadrature import constant
from heckselect.numerics.types import Array, Floats, Namespace

# M decays up the line like exp(−τ²y²/2). Nodes are added as τ falls, down to this τ.
SMALLEST_TAU = 0.125
# Off NumPy, reading τ would stall a GPU, so the nodes suit this one.
ASSUMED_TAU = 0.6
# Numbers per array in one chunk of rows: NumPy works in cache, and a GPU wants large launches.
CHUNK, DEVICE_CHUNK = 24_000, 500_000


class Grid(NamedTuple):
    """How many nodes lie on the line and on x, and how far the log integrand falls across them."""

    line: int
    across: int
    drop: float


def choose_grid(classes: int, tau: Array, resolution: float, xp: Namespace) -> Grid:
    smallest = float(np.fmax(tau.min(initial=1), SMALLEST_TAU)) if xp is NUMPY else ASSUMED_TAU
    across = 7 + 4 * math.log(classes) + 3 / smallest
    return Grid(
        math.ceil(resolution * 4.9 / smallest),
        math.ceil(resolution * across),
        19 * math.sqrt(resolution),
    )


def log_orthant(
    d: Array, r: Array, g: Array, own: Array, grid: Grid, order: int, xp: Namespace = NUMPY
) -> tuple[Array, ...]:
    """log P(c, W > 0), then up to `order` its gradient and Hessian in (d, r, g).

    d and r are (m, K). g and `own`, which is ρ_c, are (m,).
    """
    nodes = _place_nodes(d, r, g, grid, xp)
    per_row = d.shape[1] * (grid.line + 1) * grid.across
    size = (CHUNK if xp is NUMPY else DEVICE_CHUNK) // per_row
    parts = [
        _integrate([array[rows] for array in (d, r, g, own, *nodes)], grid, order, xp)
        for rows in row_slices(d.shape[0], size)
    ]
    return tuple(xp.concat(part) for part in zip(*parts, strict=True))


def _midpoints(size: int) -> Floats:
    return np.arange(size) + 0.5


def _ramp(size: int) -> Floats:
    return np.vander(np.arange(size, dtype=float), 2, increasing=True)


def _place_nodes(d: Array, r: Array, g: Array, grid: Grid, xp: Namespace) -> tuple[Array, ...]:
    """Re z, Im z, the weight's log and its complex factor, and the first x and the step in x.

    Each is (m, nodes), and node 0 is the pole.
    """
    theta, spread, centres = _saddle(d, r, g, xp)
    tilts = xp.stack((xp.zeros_like(theta), theta), axis=1)
    low, high = _window(d[:, :, None] + r[:, :, None] * tilts[:, None], centres, grid.drop, xp)
    theta, spread = theta[:, None], spread[:, None]
    mean = g + xp.sum(r * log_cdf_and_mills(centres[:, :1] + d, xp)[1], axis=1)
    step, y, log_pole = _line(theta, mean[:, None], spread, grid, xp)
    zero = xp.zeros_like(theta)

    def per_node(pole: Array, line: Array) -> Array:
        return xp.concat((pole, xp.broadcast_to(line, y.shape)), axis=1)

    start, stride = (per_node(v[:, :1], v[:, 1:]) for v in (low, (high - low) / grid.across))
    log_weight = per_node(log_pole, xp.log(step / math.pi)) + xp.log(stride)
    factor = per_node(zero + (1 + 0j), 1 / (theta + 1j * y))
    return per_node(zero, theta), per_node(zero, y), log_weight, factor, start, stride


def _line(
    theta: Array, mean: Array, spread: Array, grid: Grid, xp: Namespace
) -> tuple[Array, Array, Array]:
    """The step h, the heights of the nodes and the log weight of the pole.

    The rule's error is the chance that W, tilted by θ, lies beyond ±2π/h. Its tails are no
    heavier than a standard normal's, nor than an exponential's with its `spread`. The pole's term
    stands for the chance that W itself exceeds −2π/h, so it goes if W's `mean` is below that.
    """
    period = math.sqrt(2 * grid.drop) * xp.minimum(3 * spread, xp.ones_like(spread))
    step = 2 * math.pi / period
    heights = step * constant(_midpoints, grid.line, theta, xp)
    exponent = theta * period
    log_pole = -0.5 * (exponent + xp.abs(exponent)) - xp.log1p(xp.exp(-xp.abs(exponent)))
    return step, heights, xp.where(mean < -period, -xp.inf, log_pole)


def _slopes(b: Array, xp: Namespace) -> tuple[Array, Array]:
    """The slope of log Φ(b), and minus its curvature, kept from cancelling far below 0."""
    mills = log_cdf_and_mills(b, xp)[1]
    return mills, xp.where(b < -30, 1 - 1 / (1 + b * b), mills * (mills + b))


def _saddle(d: Array, r: Array, g: Array, xp: Namespace) -> tuple[Array, Array, Array]:
    """θ, the spread of W tilted by θ, and the best x at z = 0 and at z = θ.

    Newton's method finds the saddle of θg + θ²/2 − x²/2 + Σ log Φ(x + d_j + θ r_j), which is
    concave in x. It only places the nodes, so a fixed number of steps is enough.
    """
    x = xp.zeros_like(g) + math.sqrt(math.log(d.shape[1]))
    for _ in range(4):
        mills, bend = _slopes(x[:, None] + d, xp)
        x = x + (xp.sum(mills, axis=1) - x) / (1 + xp.sum(bend, axis=1))
    untilted, theta, last = x, xp.zeros_like(g), xp.zeros_like(g)
    for _ in range(8):
        mills, bend = _slopes(x[:, None] + d + theta[:, None] * r, xp)
        curvature, cross = 1 + xp.sum(bend, axis=1), xp.sum(bend * r, axis=1)
        to_mode = (xp.sum(mills, axis=1) - x) / curvature
        variance = xp.abs(1 - xp.sum(bend * r * r, axis=1) + cross * cross / curvature)
        step = (cross * to_mode - g - theta - xp.sum(mills * r, axis=1)) / variance
        # The slope in θ is S-shaped, so plain steps could swing from side to side for ever.
        last = xp.where(step * last < -0.5 * last * last, -0.5 * last, step)
        theta, x = theta + last, x + to_mode - last * cross / curvature
    return theta, xp.sqrt(variance), xp.stack((untilted, x), axis=1)


def _window(d: Array, centre: Array, drop: float, xp: Namespace) -> tuple[Array, Array]:
    """Where log φ(x) + Σ log Φ(x + d_j) is `drop` below its value at `centre`, on each side.

    It falls at least as fast as log φ, and Newton's method closes in from those bounds.
    """

    def height_and_slope(x: Array) -> tuple[Array, Array]:
        log_cdf, mills = log_cdf_and_mills(x[:, None] + d, xp)
        return xp.sum(log_cdf, axis=1) - 0.5 * x * x, xp.sum(mills, axis=1) - x

    target = height_and_slope(centre)[0] - drop
    ends = []
    for side in (-1, 1):
        x = centre + side * math.sqrt(2 * drop)
        for _ in range(1 + math.ceil(math.log(1 + d.shape[1], 4))):
            height, slope = height_and_slope(x)
            x = x - (height - target) / slope
        ends.append(x)
    return ends[0], ends[1]


def _integrate(arrays: list[Array], grid: Grid, order: int, xp: Namespace) -> tuple[Array, ...]:
    """Sum over the nodes, with z = θ + iy and b_j = x + d_j + z r_j.

    x runs along Im x = −yρ_c, where no term exceeds exp(−τ²y²/2) times its size at y = 0.
    Derivatives are means over the nodes: of ψ = (λ_j, zλ_j, z) for the gradient, where
    λ_j = φ(b_j)/Φ(b_j), and of ψψᵀ for the Hessian, with −b_j λ_j in place of λ_j².
    """
    d, r, g, own, theta, y, log_weight, factor, start, stride = arrays
    rows, others = d.shape
    x = start[..., None] + stride[..., None] * constant(_midpoints, grid.across, d, xp)
    shift, g = y * own[:, None], g[:, None]
    u = x[:, None] + (d[..., None] + r[..., None] * theta[:, None])[..., None]
    v = xp.broadcast_to((r[..., None] * y[:, None] - shift[:, None])[..., None], u.shape)
    log_cdf, direction, mills = complex_cdf(u, v, xp)

    log_weight = log_weight + theta * (g + 0.5 * theta) + 0.5 * (shift * shift - y * y)
    log_size = xp.sum(log_cdf, axis=1) + (log_weight[..., None] - 0.5 * x * x)
    peak = xp.max(log_size, axis=(1, 2))
    angle = (y * (g + theta))[..., None] + shift[..., None] * x
    terms = polar(xp.exp(log_size - peak[:, None, None]), angle, xp)
    terms *= xp.prod(direction, axis=1) * factor[..., None]
    # The sum is positive, unless single precision has lost the phases of a vanishing probability.
    total = xp.sum(xp.real(terms), axis=(1, 2))
    value = peak - LOG_SQRT_2PI + xp.log(xp.abs(total))
    if order == 0:
        return (value,)

    terms *= (1 / total)[:, None, None]
    z = (theta + 1j * y)[:, None]
    weighted = mills * terms[:, None]
    # b_j is linear in the node's number, so one product gives the sums of λ_j and of b_j λ_j.
    sums = xp.reshape(weighted, (-1, grid.across)) @ constant(_ramp, grid.across, terms, xp)
    by_d, by_number = (xp.reshape(sums[:, power], u.shape[:3]) for power in range(2))
    by_g = xp.sum(terms, axis=2)[:, None] * z
    by_node = xp.concat((by_d, by_d * z, by_g), axis=1)
    first = xp.sum(xp.real(by_node), axis=2)
    if order == 1:
        return value, first

    pairs = xp.permute_dims(weighted, (0, 2, 1, 3)) @ xp.permute_dims(mills, (0, 2, 3, 1))
    same = by_d * (u[..., 0] + 1j * v[..., 0]) + by_number * stride[:, None]
    same = xp.permute_dims(same, (0, 2, 1))
    diagonal = xp.eye(others, dtype=xp.bool, device=d.device)
    pairs = xp.reshape(xp.where(diagonal, -same[..., None], pairs), (rows, y.shape[1], others**2))
    moments = xp.real(xp.concat((xp.ones_like(z), z, z * z), axis=1) @ pairs)
    dd, dr, rr = (xp.reshape(moments[:, power], (rows, others, others)) for power in range(3))
    with_g = xp.sum(xp.real(by_node * z), axis=2)
    inner = xp.concat((xp.concat((dd, dr), axis=2), xp.concat((dr, rr), axis=2)), axis=1)
    second = xp.concat((xp.concat((inner, with_g[:, :-1, None]), axis=2), with_g[:, None]), axis=1)
    return value, first, second - first[:, :, None] * first[:, None]


def choice_probabilities(f: Floats, resolution: float) -> Floats:
    """P(c) = ∫ φ(t − f_c) Π_{j≠c} Φ(t − f_j) dt for every class, where f is (classes, m).

    t is the largest utility. All classes share its nodes, so the cost is linear in their number.
    """
    offsets = _utility_nodes(len(f), resolution)[:, None]

    def chunk(f: Floats) -> Floats:
        b = offsets + (f.max(axis=0) - f)[:, None]
        cdf = NUMPY.special.ndtr(b)
        shares = np.einsum("jtm,tm->jm", np.exp(-0.5 * b * b) / cdf, cdf.prod(axis=0))
        return shares / shares.sum(axis=0)

    return by_chunks(chunk, f, size=4 * CHUNK // (len(f) * len(offsets)))


def selected_choice_probabilities(f: Floats, g: Floats, rho: Floats, resolution: float) -> Floats:
    """P(c | W > 0) for every class, where f is (classes, m) and ρ is (classes,).

    M(z) is exp(zg + z²/2) times P(c) at f + zρ. The classes share the line through θ = −g, the
    minimum of their sum, so the error is small against 1 but not against a tiny probability.
    """
    grid = choose_grid(len(f), np.sqrt(1 - rho @ rho), resolution, NUMPY)
    offsets = _utility_nodes(len(f), resolution, turning=grid.line * np.abs(rho).max())
    size = CHUNK // (len(f) * grid.line * len(offsets))
    step, y, log_pole = _line(-g, g, np.ones(1), grid, NUMPY)
    v = -np.multiply.outer(rho, y)[:, None, :, None]

    def chunk(f: Floats, g: Floats) -> Floats:
        u = (f.max(axis=0) - f)[..., None, None] + offsets
        log_cdf, direction, mills = complex_cdf(u, v, NUMPY)
        terms = np.exp(log_cdf.sum(axis=0) - 0.5 * y[:, None] ** 2) * direction.prod(axis=0)
        terms *= (1 / (1j * y - g[:, None]))[..., None]
        return np.einsum("jmyt,myt->jm", mills, terms).real

    log_line = np.log(step * (offsets[1] - offsets[0]) / math.pi) - 0.5 * g * g
    peak = np.maximum(log_line, log_pole)
    shares = by_chunks(chunk, f - np.outer(rho, g), g, size=size) * np.exp(log_line - peak)
    shares += choice_probabilities(f, resolution) * np.exp(log_pole - peak)
    shares = np.maximum(shares, 0)
    return shares / shares.sum(axis=0)


def _utility_nodes(classes: int, resolution: float, turning: float = 0.0) -> Floats:
    """Values of the largest utility less the largest index.

    Its density narrows as classes are added, and off the real axis it has `turning` radians a unit.
    """
    step = 1 / (resolution * (1.05 + 0.55 * math.log(classes) + 0.1 * turning))
    return np.arange(-5.4, 5.75 + math.sqrt(math.log(classes)) / 2, step)
