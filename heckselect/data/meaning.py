"""What a selection column's labels mean, judged by the outcomes under each."""

from collections.abc import Iterable
from dataclasses import dataclass

from heckselect.data.tallies import SWAP_ADVICE, Tallies, Tally
from heckselect.data.text import TRUTH, refuse_lookalikes, spelling
from heckselect.errors import HeckselectError, count, listing

ZERO_ONE = TRUTH | {"1": True, "1.0": True, "0": False, "0.0": False}
YES_NO = {"yes": True, "no": False}

_CHANCE = 1e-8  # below this, a constant outcome is no accident
_FILLER_RATIO = 10  # a filler is this many times commoner under its label than under the other
_MANY_DOMAINS = 20
_MANY_IDENTIFIERS = 1000


@dataclass(frozen=True)
class Meaning:
    """The labels that make up each domain. Rows with any other label are unselected."""

    domains: list[list[object]]  # several labels where "Yes" stands beside "yes"
    is_indicator: bool = False  # a row with no label is then dropped, and otherwise unselected
    is_zero_one: bool = False  # the labels are only 0 and 1, or false and true
    notes: tuple[str, ...] = ()
    warning: str | None = None


def read_meaning(tallies: Tallies, *, is_marked: bool) -> Meaning:
    """Labels that are marked, by C(), are always domains."""
    labels = list(tallies.by_label)
    domains = [[label] for label, tally in tallies.by_label.items() if tally.n_observed]
    if not is_marked:
        _refuse_swapped(tallies)
    _refuse_identifier(tallies, len(domains))
    if is_marked:
        return Meaning(domains)
    spellings = set(map(spelling, labels))
    affirmative = list(filter(_is_affirmative, labels))
    if spellings <= ZERO_ONE.keys():
        warning = _ignored_outcomes(tallies, affirmative)
        return Meaning([affirmative], is_indicator=True, is_zero_one=True, warning=warning)
    if spellings == YES_NO.keys():
        negative = [label for label in labels if label not in affirmative]
        # A question such as "dropped out?" has its outcomes under "no".
        is_reversed = _has_no_real_outcome(_total(tallies, affirmative), _total(tallies, negative))
        return _indicator(tallies, negative if is_reversed else affirmative)
    refuse_lookalikes(tallies.selection, labels)
    if len(labels) == 2:
        for selected, other in (labels, labels[::-1]):
            if _has_no_real_outcome(tallies.by_label[other], tallies.by_label[selected]):
                return _indicator(tallies, [selected])
        selected, other = sorted(labels, key=lambda label: _sameness(tallies.by_label[label]))
        _refuse_doubtful(tallies, selected, other)
    _refuse_filler(tallies)
    unselected = [label for label, tally in tallies.by_label.items() if not tally.n_observed]
    if not unselected:
        return Meaning(domains)
    note = (
        f"Rows where `{tallies.selection}` is {listing(unselected)} are unselected, since none of "
        "them has an outcome."
    )
    return Meaning(domains, notes=(note,))


def _is_affirmative(label: object) -> bool:
    return (ZERO_ONE | YES_NO).get(spelling(label), False)


def _total(tallies: Tallies, labels: Iterable[object]) -> Tally:
    return sum((tallies.by_label[label] for label in labels), Tally())


def _indicator(tallies: Tallies, selected: list[object]) -> Meaning:
    others = [label for label in tallies.by_label if label not in selected]
    note = (
        f"Rows are selected where `{tallies.selection}` is {listing(selected)}, and unselected "
        f"where it is {listing(others)}."
    )
    warning = _ignored_outcomes(tallies, selected)
    return Meaning([selected], is_indicator=True, notes=(note,), warning=warning)


def _has_no_real_outcome(tally: Tally, other: Tally) -> bool:
    """Whether one label has no outcomes, or only a filler, while the other label has some."""
    if not tally.n_observed:
        return other.n_observed > 0
    is_alone_constant = tally.is_constant and other.varies
    return is_alone_constant and is_filler(tally.n_observed, other.share(tally.commonest))


def is_filler(n_rows: int, share_elsewhere: float, *, is_one_of_two: bool = False) -> bool:
    """Whether an outcome that is the same on all of a label's rows is no accident.

    A discrete outcome can be constant on a few rows by chance, and any outcome on one row.
    """
    return n_rows > 1 and (is_one_of_two or share_elsewhere**n_rows < _CHANCE)


def _sameness(tally: Tally) -> float:
    """The share of rows whose outcome is missing or is the commonest one."""
    n_others = tally.n_observed - max(tally.counts.values(), default=0)
    return 1 - n_others / tally.n_rows


def _n_real(tally: Tally, other: Tally) -> int:
    """The outcomes that are neither missing nor, by the look of them, a filler."""
    fillers = (
        n
        for value, n in tally.counts.items()
        if n > 1 and tally.share(value) > max(0.1, _FILLER_RATIO * other.share(value))
    )
    return tally.n_observed - sum(fillers)


def _refuse_doubtful(tallies: Tallies, selected: object, other: object) -> None:
    """Refuse two labels where it is unclear whether `other` is a domain or means "unselected"."""
    sound, doubtful = tallies.by_label[selected], tallies.by_label[other]
    n_real = _n_real(doubtful, sound)
    real_share, sound_share = n_real / doubtful.n_rows, sound.n_observed / sound.n_rows
    # Missing outcomes are ordinary, and are counted in the summary. A filler would pass unseen.
    few = 0.25 if n_real == doubtful.n_observed else 0.5
    if real_share < few and sound_share > min(0.5, _FILLER_RATIO * real_share):
        n_lacking = doubtful.n_rows - n_real
        name = tallies.selection
        raise HeckselectError(
            f"Under the label {other!r} of `{name}`, `{tallies.outcome}` is missing or looks like "
            f"a filler on {n_lacking:,} of {count(doubtful.n_rows)}. If rows with that label "
            f"are unselected, write `{_comparison(name, selected)}`. If each label is a domain, "
            f"write `C({name})`."
        )


def _refuse_filler(tallies: Tallies) -> None:
    """Refuse a label that seems to mean "unselected", which shows as one constant outcome."""
    name, by_label = tallies.selection, tallies.by_label
    varied = [label for label, tally in by_label.items() if tally.varies]
    constant = [label for label, tally in by_label.items() if tally.is_constant]
    if not varied or not constant:
        return
    label = max(constant, key=lambda label: by_label[label].n_observed)
    tally = by_label[label]
    share = _total(tallies, varied).share(tally.commonest)
    if is_filler(tally.n_observed, share, is_one_of_two=len(varied) + len(constant) == 2):
        raise HeckselectError(
            f"Each label of `{name}` would be a domain, but `{tallies.outcome}` is always "
            f"{tally.commonest} under {label!r} ({count(tally.n_observed)}), which looks like a "
            f"filler. To select rows, write `{_comparison(name, varied[0])}`. To keep the labels, "
            f"set the outcome to NaN where it was not observed. If it was, write C({name})."
        )


def _refuse_identifier(tallies: Tallies, n_domains: int) -> None:
    n_selected = sum(tally.n_observed for tally in tallies.by_label.values())
    if n_domains > _MANY_IDENTIFIERS and n_selected < 2 * n_domains:
        raise HeckselectError(
            f"`{tallies.selection}` makes {count(n_domains, 'domain')} of {count(n_selected)}, so "
            "it looks like an identifier. The selection must be an indicator, or a domain's label."
        )


def _refuse_swapped(tallies: Tallies) -> None:
    """Refuse an "outcome" that has two values, and only tells where the "selection" is known."""
    labelled = tallies.by_label
    values = {v for tally in (*labelled.values(), tallies.without_label) for v in tally.counts}
    if len(values) != 2 or len(labelled) < 2:
        return
    for value in values:
        same = [label for label, tally in labelled.items() if set(tally.counts) == {value}]
        rest = [tally for label, tally in labelled.items() if label not in same]
        # A label that is left over is the true outcome's filler, which may be a class as well.
        if len(same) == 1 and len(rest) == 1:
            is_swapped = _is_affirmative(value) and _is_affirmative(same[0]) and rest[0].varies
        elif len(rest) == 1:
            is_swapped = _is_affirmative(value) or len(same) > _MANY_DOMAINS
        else:
            is_swapped = not rest
        if is_swapped:
            raise HeckselectError(
                f"`{tallies.outcome}` is {value!r} on all the rows that `{tallies.selection}` "
                f"selects, so it looks like the selection and `{tallies.selection}` like the "
                f"outcome. {SWAP_ADVICE}"
            )


def _ignored_outcomes(tallies: Tallies, selected: list[object]) -> str | None:
    """A warning, if outcomes vary on unselected rows."""
    others = [label for label in tallies.by_label if label not in selected]
    real, ignored = _total(tallies, selected).counts, _total(tallies, others).counts
    numbers = [value for value in real if isinstance(value, float)]

    def looks_real(value: object) -> bool:  # fillers such as 0 and −99 can be mixed
        if numbers and isinstance(value, float):
            return min(numbers) <= value <= max(numbers)
        return value in real

    if sum(map(looks_real, ignored)) < 2:
        return None
    name, shown = tallies.selection, others[0] if isinstance(others[0], str) else 0
    warning = (
        f"`{tallies.outcome}` varies on rows where `{name}` is {shown!r}. Those rows are "
        "unselected, so their outcomes are ignored."
    )
    if name.isidentifier():
        warning += f" If its values label two domains, write C({name})."
    return warning


def _comparison(name: str, label: object) -> str:
    return f'{name} == "{label}"' if isinstance(label, str) else f"{name} == {label}"
