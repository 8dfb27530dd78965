"""The selection models' losses, for your own training loop.

Each takes g as (rows, domains), and `domain` as one integer per row, with −1 for an unselected
row, or as a 0/1 matrix like g where rows may be in several domains. Values are checked on the
CPU only, since on a GPU that would make each step wait.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from heckselect.errors import HeckselectError, check_choice, check_count
from heckselect.families.base import Family
from heckselect.families.binary import Binary
from heckselect.families.continuous import Continuous
from heckselect.families.multinomial import Multinomial
from heckselect.families.ordered import Ordered
from heckselect.neural.objective import is_on_host, joint_losses, selection_losses
from heckselect.numerics.types import Floats

__all__ = [
    "HeckmanLoss",
    "HeckmanMultinomialLoss",
    "HeckmanOrderedLoss",
    "HeckmanProbitLoss",
    "SelectionLoss",
]

_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": torch.mean,
    "sum": torch.sum,
    "none": lambda losses: losses,
}


class SelectionLoss(nn.Module):
    """The first step's loss: −Σ_k [s_k log Φ(g_k) + (1 − s_k) log Φ(−g_k)] for each row.

    s_k is 1 if the row is in domain k, and otherwise 0.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
        Whether a call returns the mean of the rows' losses, their sum, or one loss per row.
    """

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        check_choice("reduction", reduction, _REDUCTIONS)
        self.reduction = reduction

    def forward(self, g: Tensor, domain: Tensor) -> Tensor:
        """The loss of a batch.

        Parameters
        ----------
        g : Tensor
            The selection indices, (rows, domains). With one domain, (rows,) will do.
        domain : Tensor
            One integer per row, with −1 for an unselected row, or a 0/1 matrix like g.

        Returns
        -------
        Tensor
            The loss: a scalar or, with `reduction="none"`, one value per row.
        """
        g = _by_column("g", g, len(domain), g.shape[1] if g.ndim > 1 else 1)
        return _REDUCTIONS[self.reduction](selection_losses(g, _slots(domain, len(g))))


class JointLoss(nn.Module):
    """−Σ_k [s_k log p(y, s_k = 1 | x) + (1 − s_k) log Φ(−g_k)] for each row.

    The module's parameters are σ and the correlations, on an unconstrained scale. They start at
    σ = 1 and ρ = 0. Thresholds start where f = 0 gives the classes their `shares`, or equal ones.
    """

    def __init__(
        self, outcome: Family, n_domains: int, reduction: str = "mean", shares: Floats | None = None
    ) -> None:
        super().__init__()
        check_count("n_domains", n_domains, least=1)
        check_choice("reduction", reduction, _REDUCTIONS)
        self.outcome, self.reduction = outcome, reduction
        shares = np.ones(len(outcome.levels)) if shares is None else shares
        start = outcome.start_shared(shares / shares.sum())
        if outcome.replaces_intercept:
            start[1:] = np.log(np.diff(start))
        self.shared = nn.Parameter(torch.tensor(start.tolist()))
        self.correlations = nn.Parameter(torch.zeros(n_domains, len(outcome.index_labels)))

    @property
    def working_shared(self) -> Tensor:
        """As the likelihood takes them. Thresholds stay in order, since their gaps are learnt."""
        if not self.outcome.replaces_intercept:
            return self.shared
        return torch.cat((self.shared[:1], self.shared[1:].exp())).cumsum(dim=0)

    @property
    def rho(self) -> Tensor:
        """ρ by domain, detached. A multinomial outcome has a column per class after the first."""
        free = self.correlations.numpy(force=True).astype(float)
        rho = np.array([self.outcome.reported_correlations(row)[0] for row in free])
        return torch.from_numpy(rho if any(self.outcome.index_labels) else rho[:, 0])

    def forward(self, f: Tensor, g: Tensor, y: Tensor, domain: Tensor) -> Tensor:
        """The loss of a batch. For the second step of two, pass `g.detach()`.

        Parameters
        ----------
        f : Tensor
            The outcome's index, (rows,), or (rows, classes) for a multinomial outcome.
        g : Tensor
            The selection indices, (rows, domains). With one domain, (rows,) will do.
        y : Tensor
            The outcomes, (rows,). Both f and y are ignored on unselected rows.
        domain : Tensor
            One integer per row, with −1 for an unselected row, or a 0/1 matrix like g.

        Returns
        -------
        Tensor
            The loss: a scalar or, with `reduction="none"`, one value per row.
        """
        n, n_domains = len(domain), len(self.correlations)
        g, y = _by_column("g", g, n, n_domains), _by_column("y", y, n, 1)[0]
        slots, n_levels = _slots(domain, n_domains), len(self.outcome.levels)
        if n_levels and is_on_host(y):
            is_wrong = (y != y.round().clamp(0, n_levels - 1)) & (slots >= 0).any(dim=0)
            if is_wrong.any():
                raise HeckselectError(
                    f"`y` must be a class from 0 to {n_levels - 1} on selected rows, but it "
                    f"holds {y[is_wrong][0]:g}."
                )
        f = self._indices(f, n)
        g = g.to(torch.promote_types(f.dtype, g.dtype))
        parameters = self.working_shared.to(g.dtype), self.correlations.to(g.dtype)
        losses = joint_losses(self.outcome, f.to(g.dtype), g, y, slots, *parameters)
        return _REDUCTIONS[self.reduction](losses)

    def _indices(self, f: Tensor, n_rows: int) -> Tensor:
        return _by_column("f", f, n_rows, 1)


class HeckmanLoss(JointLoss):
    """Minus the log-likelihood of a continuous outcome, y = f + σu, under selection.

    The module's own parameters are σ and each ρ, so give them to the optimiser too.

    Parameters
    ----------
    n_domains : int
        The number of domains, each with its own selection index and correlation.
    reduction : {"mean", "sum", "none"}
        Whether a call returns the mean of the rows' losses, their sum, or one loss per row.
    """

    def __init__(self, n_domains: int = 1, reduction: str = "mean") -> None:
        super().__init__(Continuous(), n_domains, reduction)

    @property
    def sigma(self) -> Tensor:
        """σ, detached."""
        return self.shared.detach()[0].exp()


class HeckmanProbitLoss(JointLoss):
    """Minus the log-likelihood of a 0/1 outcome, with P(y = 1 | x) = Φ(f), under selection.

    The module's own parameters are the correlations, so give them to the optimiser too.

    Parameters
    ----------
    n_domains : int
        The number of domains, each with its own selection index and correlation.
    reduction : {"mean", "sum", "none"}
        Whether a call returns the mean of the rows' losses, their sum, or one loss per row.
    """

    def __init__(self, n_domains: int = 1, reduction: str = "mean") -> None:
        super().__init__(Binary((0, 1)), n_domains, reduction)


class HeckmanOrderedLoss(JointLoss):
    """Minus the log-likelihood of an ordered outcome under selection: an ordered probit in f.

    The module's own parameters are the thresholds and correlations, so give them to the optimiser
    too.

    Parameters
    ----------
    n_classes : int
        The number of classes, which `y` numbers from 0 in their order.
    n_domains : int
        The number of domains, each with its own selection index and correlation.
    reduction : {"mean", "sum", "none"}
        Whether a call returns the mean of the rows' losses, their sum, or one loss per row.
    """

    def __init__(self, n_classes: int, n_domains: int = 1, reduction: str = "mean") -> None:
        check_count("n_classes", n_classes, least=2)
        super().__init__(Ordered(tuple(range(n_classes))), n_domains, reduction)

    @property
    def thresholds(self) -> Tensor:
        """The thresholds on f, ascending and detached."""
        return self.working_shared.detach()


class HeckmanMultinomialLoss(JointLoss):
    """Minus the log-likelihood of an unordered outcome under selection. f is each class's utility.

    The module's own parameters are the correlations, so give them to the optimiser too.

    Parameters
    ----------
    n_classes : int
        The number of classes, which `y` numbers from 0.
    n_domains : int
        The number of domains, each with its own selection index and correlation.
    reduction : {"mean", "sum", "none"}
        Whether a call returns the mean of the rows' losses, their sum, or one loss per row.
    """

    def __init__(self, n_classes: int, n_domains: int = 1, reduction: str = "mean") -> None:
        check_count("n_classes", n_classes, least=2)
        super().__init__(Multinomial(tuple(range(n_classes))), n_domains, reduction)

    def _indices(self, f: Tensor, n_rows: int) -> Tensor:
        f = _by_column("f", f, n_rows, len(self.outcome.levels))
        return f[1:] - f[0]


def _require_tensor(name: str, values: object) -> None:
    if not isinstance(values, Tensor):
        raise HeckselectError(f"`{name}` must be a torch tensor, not {type(values).__name__}.")


def _by_column(name: str, values: Tensor, n_rows: int, n_columns: int) -> Tensor:
    """(columns, rows), in float32 or better: half precision cannot hold a likelihood's tails."""
    _require_tensor(name, values)
    if values.shape != (n_rows, n_columns) and (values.shape != (n_rows,) or n_columns > 1):
        raise HeckselectError(
            f"`{name}` must have shape ({n_rows}, {n_columns}), not {tuple(values.shape)}."
        )
    values = values.T if values.ndim == 2 else values[None]
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _slots(domain: Tensor, n_domains: int) -> Tensor:
    _require_tensor("domain", domain)
    if domain.ndim == 1 and domain.dtype == torch.bool and n_domains == 1:
        domain = domain[:, None]
    if domain.shape[1:] == (n_domains,):
        if is_on_host(domain) and ((domain != 0) & (domain != 1)).any():
            raise HeckselectError("A `domain` with one column per domain must hold 0 or 1.")
        numbers = torch.arange(n_domains, device=domain.device)
        return torch.where(domain.T != 0, numbers[:, None], -1)
    is_numbers = domain.ndim == 1 and not domain.is_floating_point() and domain.dtype != torch.bool
    slots = domain.long()[None]
    if not is_numbers or (is_on_host(slots) and not slots.equal(slots.clamp(-1, n_domains - 1))):
        raise HeckselectError(
            f"`domain` must be one integer per row, from 0 to {n_domains - 1} or -1 for an "
            f"unselected row, or a 0/1 matrix of shape (rows, {n_domains})."
        )
    return slots
