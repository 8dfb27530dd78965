"""Linear hypotheses written as text."""

import re
from collections.abc import Mapping, Sequence

import patsy

from heckselect.errors import HeckselectError, listing
from heckselect.numerics.types import Floats

Hypotheses = str | Sequence[str] | Mapping[str, float]

_QUOTED = r"""'[^']*'|"[^"]*\""""
_TOKEN = re.compile(rf"Q\((?:{_QUOTED})\)|{_QUOTED}|\*\*|\w+|\s+|.")
_SPELLING = re.compile(r"""[\s*^'"`()Q]""")  # all that can differ between two spellings


def parse_constraints(text: Hypotheses, names: Sequence[str]) -> tuple[Floats, Floats]:
    """R and q of R b = q, from text such as "rho[A] = rho[B]", a list of such, or a dict."""
    try:
        constraint = patsy.DesignInfo(list(names)).linear_constraint(_respelled(text, names))
    except (patsy.PatsyError, ValueError, IndexError) as error:
        raise HeckselectError(
            f"The hypothesis {text!r} cannot be read: {getattr(error, 'message', error)}. "
            f"Name parameters as `params` does: {listing([*names[:3], *names[3:][-3:]])}."
        ) from error
    return constraint.coefs, constraint.constants.ravel()


def refuse_omitted(given: object, names: Sequence[str], omitted: Sequence[str]) -> None:
    """Refuse a hypothesis, in any form that tests take, whose text names an omitted parameter."""
    if isinstance(given, list | tuple) and all(isinstance(text, str) for text in given):
        given = list(given)
    elif not isinstance(given, str | dict):
        return
    try:
        rows, _ = parse_constraints(given, [*names, *omitted])
    except HeckselectError:  # the test itself says what cannot be read
        return
    columns = zip(omitted, rows.T[len(names) :], strict=True)
    if named := [name for name, factors in columns if factors.any()]:
        raise HeckselectError(
            f"{listing(named)} was omitted as collinear, so it has no estimate to test. "
            "The summary says what it is collinear with."
        )


def _respelled(given: Hypotheses, names: Sequence[str]) -> Hypotheses:
    if isinstance(given, str):
        return _respell(given, names)
    if not isinstance(given, Mapping):
        return [_respell(text, names) for text in given]
    by_name = {_respell(name, names): value for name, value in given.items()}
    if len(by_name) < len(given):
        raise ValueError("it names a parameter twice")
    return by_name


def _respell(text: str, names: Sequence[str]) -> str:
    """The text with each term as its parameter spells it: `I(x^2)` becomes `I(x ** 2)`."""
    if not isinstance(text, str):  # a position, or something for patsy to refuse
        return text
    bare = _SPELLING.sub("", text)
    patterns = {name: _pattern(name) for name in names if _SPELLING.sub("", name) in bare}
    if not patterns:
        return text

    def name_of(found: re.Match[str]) -> str:
        meant = [name for name, pattern in patterns.items() if re.fullmatch(pattern, found[0])]
        return meant[0] if len(meant) == 1 else found[0]

    longest_first = sorted(patterns, key=len, reverse=True)
    return re.sub("|".join(patterns[name] for name in longest_first), name_of, text)


def _pattern(name: str) -> str:
    """Matches the ways to type a name. Spacing is free in code, but not in quotes or labels."""
    parts: list[str] = []
    brackets: list[str] = []
    for token in _TOKEN.findall(name):
        in_label, in_code = brackets[:1] == ["["], brackets[:1] == ["("]
        if in_code and token.isspace():
            continue
        if in_label:
            parts.append(re.escape(token))
        elif in_code or token in ("(", ":"):
            parts.append(r"\s*" + _spellings(token))
        else:
            parts.append(_spellings(token))
        if token in ("(", "["):
            brackets.append(token)
        elif token in (")", "]") and brackets:
            brackets.pop()
    return "".join(parts)


def _spellings(token: str) -> str:
    if token == "**":
        return r"(?:\*\*|\^)"
    if token == ":":
        return r":\s*"
    if token.startswith("Q("):
        return rf"(?:Q\s*\(\s*{_spellings(token[2:-1])}\s*\)|`{re.escape(token[3:-2])}`)"
    if re.fullmatch(_QUOTED, token):
        return f"""['"]{re.escape(token[1:-1])}['"]"""
    return re.escape(token)
