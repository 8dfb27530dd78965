"""What text in a column stands for: a number, a date, a code, or another label's misspelling."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence

from heckselect.errors import HeckselectError, listing

MANY_LABELS = 100_000  # distinct ones, beyond which a Python loop over them is slow
TRUTH = {"true": True, "false": False}

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[-+−(]?\s*[$€£¥]?\s*-?[.,]?\d[\d.,'’\s]*(e[+-]?\d+)?\s*[$€£¥%]?\)?")
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T]\d\d?:.*)?")
_STATA_MISSING = re.compile(r"\.[a-z]?")
_LEADING_ZERO = re.compile(r"0\d+(\.\d+)?")
_DOTTED_CODE = re.compile(r"\d{2,}\.\d+")


def spelling(label: object) -> str:
    """A label without its case, its spare spaces, a final full stop or its Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).removesuffix(".")


def parse_number(label: object) -> float:
    """NaN if the text is neither a number nor true or false."""
    text = str(label).strip()
    return float(text if _NUMBER.fullmatch(text) else TRUTH.get(text.lower(), math.nan))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def is_stata_missing(label: object) -> bool:
    """Stata writes a missing value as `.`, and its reasons as `.a` to `.z`."""
    return isinstance(label, str) and bool(_STATA_MISSING.fullmatch(label.strip()))


def are_mostly_numbers(texts: Sequence[str]) -> bool:
    """Decimal commas, currency signs and the like count, so that they can be named as faults."""
    probe = [text for text in texts[:: 1 + len(texts) // 500] if not is_stata_missing(text)]
    return 2 * sum(bool(_DRESSED_NUMBER.fullmatch(text.lower())) for text in probe) >= len(probe)


def with_leading_zero(labels: Collection[object]) -> str | None:
    """A text such as "01.11", which is how a code is written and a quantity is not."""
    texts = (label.strip() for label in labels if isinstance(label, str))
    return next(filter(_LEADING_ZERO.fullmatch, texts), None)


def have_one_dotted_shape(texts: Sequence[str]) -> bool:
    """Whether all are shaped alike, as "10.20" and "47.11" are. "12.0" is just a printed float."""
    if not all(map(_DOTTED_CODE.fullmatch, texts)) or all(text.endswith(".0") for text in texts):
        return False
    return len(texts) > 1 and len({(text.index("."), len(text)) for text in texts}) == 1


def find_lookalikes(labels: Collection[object], *, case_matters: bool = False) -> str | None:
    """Two labels with the same `spelling`, quoted for a message."""
    if len(labels) > MANY_LABELS:  # these are identifiers, not spellings
        return None
    first: dict[str, object] = {}
    for label in labels:
        twin = first.setdefault(spelling(label), label)
        if twin is not label and not (case_matters and repr(twin).lower() == repr(label).lower()):
            return listing([repr(twin), repr(label)])
    return None


def refuse_lookalikes(name: str, labels: Collection[object]) -> None:
    if pair := find_lookalikes(labels):
        raise HeckselectError(
            f"`{name}` has labels that differ only by case, spaces, a full stop, encoding or type: "
            f"{pair}. Make them the same, for example with .str.strip().str.lower(). If they are "
            f"distinct, write C({name}) in a formula, or rename them."
        )
