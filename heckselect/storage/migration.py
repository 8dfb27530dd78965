"""Bring the results in a file of an earlier format up to the present one."""

from typing import Any

VERSION = 2


def migrated(state: dict[str, Any], version: int) -> Any:
    """Format 2 added these keys. A result that was saved without them is whole without them."""
    if version == 1:
        nested = {"model": state["model"] | {"notes": ()}, "fit": state["fit"] | {"reason": ""}}
        state = state | nested | {"basis": None, "profile": None, "exponentiation": None}
    return state
