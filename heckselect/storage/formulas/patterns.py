"""Bound the time that a regular expression takes, and the text that a replacement makes."""

import re
from collections.abc import Mapping
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from heckselect.storage.formulas.plain import NotAllowedError, longest_text, refuse_long_text

_MOST_TRIES = 10**7  # to match at one place in one text
_LABEL_LENGTH = 30  # stands for the data's text, which is not known when a file is loaded


def check_contains(given: Mapping[str, Any]) -> None:
    if "pat" in given and given.get("regex", True):
        _refuse_slow(_as_text(given["pat"]), _text_length(given))


def check_text_replace(given: Mapping[str, Any]) -> None:
    """For `.str.replace`, which takes a pattern and its replacement, or a dict of them."""
    old = given.get("pat")
    pairs = _pairs(old, given.get("repl"))
    if not given.get("regex"):
        pairs = [(re.escape(pattern), new) for pattern, new in pairs]
    _check_substitutions(pairs, _text_length(given))


def check_replace(given: Mapping[str, Any]) -> None:
    """For `.replace`, in which `regex` is a flag or else the patterns themselves."""
    regex = given.get("regex", False)
    if regex is not False:
        old = given.get("to_replace") if regex is True else regex
        _check_substitutions(_pairs(old, given.get("value")), _text_length(given))


def _as_text(pattern: object) -> object:
    return pattern.pattern if isinstance(pattern, re.Pattern) else pattern


def _text_length(given: Mapping[str, Any]) -> int:
    return longest_text(given["self"]) if "self" in given else _LABEL_LENGTH


def _pairs(old: object, new: object) -> list[tuple[str, object]]:
    """Each pattern with its replacement. pandas compares anything that is not text as it is."""
    if isinstance(old, dict):
        olds, news = list(old), list(old.values())
    else:
        olds = list(old) if isinstance(old, list | tuple) else [old]
        olds = list(map(_as_text, olds))
        news = list(new) if isinstance(new, list | tuple) else [new] * len(olds)
    if not all(isinstance(item, str | int | float | None) for item in olds + news):
        raise NotAllowedError("its patterns and replacements are not plain text or numbers")
    return [(a, b) for a, b in zip(olds, news, strict=True) if isinstance(a, str)]


def _check_substitutions(pairs: list[tuple[str, object]], length: int) -> None:
    for pattern, new in pairs:
        _refuse_slow(pattern, length)
        if not isinstance(new, str):
            continue
        shortest_match = _parser.parse(pattern).getwidth()[0]
        if shortest_match == 0 or "\\" in new:  # at every position, or with copies of the match
            length = (length + 1) * (len(new) + 1)
        elif len(new) > shortest_match:
            length += length // shortest_match * (len(new) - shortest_match)
        else:
            continue
        refuse_long_text(length)


def _refuse_slow(pattern: object, length: int) -> None:
    if not isinstance(pattern, str):
        raise NotAllowedError("its pattern is not text")
    if _tries(_parser.parse(pattern), length) > _MOST_TRIES:
        raise NotAllowedError(f"the pattern {pattern!r} can take too long to match")


def _tries(items: Any, length: int) -> int:
    """The most ways in which a parsed pattern can be tried on text of this length."""
    tries = 1
    for kind, parts in items:
        tries = min(tries * _item_tries(kind, parts, length), _MOST_TRIES + 1)
    return tries


def _item_tries(kind: Any, parts: Any, length: int) -> int:
    match kind.name:
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN" | "AT":
            return 1
        case "SUBPATTERN":
            return _tries(parts[-1], length)
        case "ASSERT" | "ASSERT_NOT" if parts[-1].getwidth()[1] <= _LABEL_LENGTH:
            return _tries(parts[-1], length)
        case "BRANCH":
            return sum(_tries(branch, length) for branch in parts[-1])
        case "MAX_REPEAT" | "MIN_REPEAT" if parts[-1].getwidth()[0] > 0 or parts[1] <= 1:
            least, most, repeated = parts
            most = min(most, length // max(repeated.getwidth()[0], 1))
            # Two ways to match, repeated this often, are already too many.
            enough = _MOST_TRIES.bit_length()
            return (max(most - least, 0) + 1) * _tries(repeated, length) ** min(most, enough)
    return _MOST_TRIES + 1
