"""The objective on tensors: one autograd function over the linear models' row likelihoods.

Memberships are given as `slots`, (M, n): each column lists a row's domains, padded with −1.
Off the CPU no shape depends on the data, so nothing waits for the device.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from heckselect.numerics.normal import NUMPY, log_cdf_and_mills
from heckselect.outcomes.base import Outcome
from heckselect.types import Namespace

TORCH: Namespace = SimpleNamespace(**vars(array_api_compat.torch) | {"special": torch.special})


def selection_losses(g: Tensor, slots: Tensor) -> Tensor:
    """Each row's −Σ_k log Φ(±g_k), with + in its own domains. g is (K, n)."""
    return _RowLosses.apply(None, True, g, slots, None, None, None, None)


def joint_losses(
    outcome: Outcome,
    f: Tensor,
    g: Tensor,
    y: Tensor,
    slots: Tensor,
    shared: Tensor,
    correlations: Tensor,
    *,
    members_only: bool = False,
) -> Tensor:
    """Each row's −Σ_k [s_k log p(y, s_k = 1 | x) + (1 − s_k) log Φ(−g_k)].

    f is (indices, n) and `correlations` is (K, indices). `members_only` leaves out the second
    term, which is constant once g is frozen.
    """
    return _RowLosses.apply(outcome, not members_only, g, slots, f, y, shared, correlations)


def is_on_host(values: Tensor) -> bool:
    """Whether the values can be read without waiting for a device."""
    return values.is_cpu


class _RowLosses(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        outcome: Outcome | None,
        with_probits: bool,
        g: Tensor,
        slots: Tensor,
        f: Tensor,
        y: Tensor,
        shared: Tensor,
        correlations: Tensor,
    ) -> Tensor:
        if with_probits:
            value, by_g = _probit_terms(g, slots, with_members=outcome is None)
        else:
            value, by_g = g.new_zeros(g.shape[1]), g.new_zeros(g.shape)
        if outcome is None:
            ctx.save_for_backward(by_g)
            return -value

        n, domains = g.shape[1], slots.reshape(-1)
        if is_on_host(g):
            pairs = (domains >= 0).nonzero()[:, 0]
            rows, domains, is_member = pairs % n, domains.take(pairs), None
        else:
            rows, is_member = torch.arange(len(domains), device=g.device) % n, domains >= 0
            domains, y = domains.clamp(min=0), torch.where((slots >= 0).any(dim=0), y, 0)
        cells, order = domains * n + rows, int(any(ctx.needs_input_grad))
        terms = _evaluate(
            partial(outcome.rows, order=order),
            y.take(rows).to(g.dtype),
            f.gather(1, rows.expand(len(f), -1)),
            g.take(cells),
            shared,
            correlations.T.gather(1, domains.expand(len(f), -1)),
        )
        if is_member is not None:
            terms = [torch.where(is_member, term, 0) for term in terms]
        ctx.save_for_backward(by_g, rows, domains, cells, *terms[1:])
        ctx.n_indices = len(f)
        return -value.index_add_(0, rows, terms[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_loss: Tensor) -> tuple[Tensor | None, ...]:
        by_g, *members = ctx.saved_tensors
        by_value = -by_loss
        by_g = (by_g * by_value).contiguous()
        if not members:
            return None, None, by_g, None, None, None, None, None
        (rows, domains, cells, first), d = members, ctx.n_indices
        first = first * by_value.take(rows)
        by_g.view(-1).index_add_(0, cells, first[d])
        by_f = first.new_zeros(d, len(by_loss)).scatter_add_(1, rows.expand(d, -1), first[:d])
        by_rho = first.new_zeros(d, len(by_g)).scatter_add_(1, domains.expand(d, -1), first[-d:])
        return None, None, by_g, None, by_f, None, first[d + 1 : -d].sum(dim=1), by_rho.T


def _probit_terms(g: Tensor, slots: Tensor, *, with_members: bool) -> tuple[Tensor, Tensor]:
    """Σ_k log Φ(±g_k) for each row, and its derivatives in g."""
    # The padding lands in a first row, which is then cut off.
    sign = g.new_full((1 + len(g), g.shape[1]), -1).scatter_(0, slots + 1, 1)[1:]
    log_cdf, mills = _evaluate(log_cdf_and_mills, sign * g)
    if with_members:
        return log_cdf.sum(dim=0), mills * sign
    outside = sign.clamp(max=0)
    return -(log_cdf * outside).sum(dim=0), mills * outside


def _evaluate(function: Callable[..., Any], *tensors: Tensor) -> list[Tensor]:
    """Run array-API code. On a batch, NumPy's calls cost a fraction of torch's."""
    if not is_on_host(tensors[0]):
        return [values for values in function(*tensors, xp=TORCH) if values is not None]
    with np.errstate(all="ignore"):
        arrays = function(*(t.detach().numpy() for t in tensors), xp=NUMPY)
    return [torch.from_numpy(array).to(tensors[0].dtype) for array in arrays if array is not None]
