"""Refuse a call of cross-validation or a search that would fit or score something else.

These tools can hold back `groups` or `selected`, and they turn an error in a scorer into NaN. An
estimator cannot tell that from its own arguments. But each tool clones it before any fit, and in
the caller's process, so the tool's arguments can then be read from the stack.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from numbers import Integral
from types import FrameType
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFE, RFECV, SequentialFeatureSelector
from sklearn.linear_model import RANSACRegressor
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold, TunedThresholdClassifierCV, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from heckselect.errors import HeckselectError
from heckselect.numerics.types import Booleans
from heckselect.sklearn.rows import read_outcomes, read_selected

_SEARCH, _PREDICTION = "fit", "cross_val_predict"
_TOOLS = (
    _SEARCH,
    _PREDICTION,
    "cross_validate",
    "learning_curve",
    "validation_curve",
    "permutation_test_score",
)
_TOOL_MODULES = "sklearn.model_selection._search", "sklearn.model_selection._validation"
_LEARN_FROM_Y = (
    CalibratedClassifierCV,
    RANSACRegressor,
    RFECV,
    StackingClassifier,
    StackingRegressor,
    TunedThresholdClassifierCV,
)
_TURN_ROUTING_ON = "Call sklearn.set_config(enable_metadata_routing=True)"


class Scoring(Enum):
    ALL_ROWS = auto()  # by a metric of scikit-learn's
    OWN_METRIC = auto()  # by the caller's, which may skip NaN but cannot tell a filler
    SELECTED = auto()  # ours, or one that is given the means to skip the unselected rows


@dataclass(frozen=True)
class ToolCall:
    y: ArrayLike | None
    is_routed: bool
    splitter_has_groups: bool
    for_fit: Mapping[str, ArrayLike]  # without the names of a pipeline's steps
    scorings: list[Scoring]
    cv: object
    is_classifier: bool
    encoded_labels: ArrayLike | None  # where the tool has replaced y by their positions

    @classmethod
    def of(cls, frame: FrameType) -> Self:
        arguments, tool = frame.f_locals, frame.f_code.co_name
        is_routed = sklearn.get_config()["enable_metadata_routing"]
        params = dict(arguments.get("params") or arguments.get("fit_params") or {})
        settings, groups = arguments, arguments.get("groups")
        if tool == _SEARCH:
            settings = vars(arguments["self"])
            groups = None if is_routed else params.pop("groups", None)
        scoring = settings.get("scoring")
        if isinstance(scoring, Mapping):
            scoring = list(scoring.values())
        scorers = list(scoring) if isinstance(scoring, list | tuple | set) else [scoring]
        if tool == _PREDICTION:
            scorers = []
        return cls(
            y=arguments.get("y"),
            is_routed=is_routed,
            splitter_has_groups=groups is not None,
            for_fit={name.split("__")[-1]: v for name, v in params.items() if v is not None},
            scorings=[_scoring(settings["estimator"], own) for own in scorers],
            cv=settings.get("cv"),
            is_classifier=is_classifier(settings["estimator"]),
            encoded_labels=getattr(arguments.get("le"), "classes_", None),
        )


def check_calling_tool(*, excludes_columns: bool) -> None:
    """Check the arguments of scikit-learn's tools and wrappers on the stack, if there are any."""
    nearest_tool, frame = None, inspect.currentframe()
    while frame is not None:
        function, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
        if module.startswith("sklearn."):
            if function == "fit":
                _refuse_learning_from_fillers(frame)
                if excludes_columns:
                    _refuse_moving_columns(frame.f_locals.get("self"))
            if function in _TOOLS and module.startswith(_TOOL_MODULES):
                nearest_tool = nearest_tool or frame
        frame = frame.f_back
    if nearest_tool is not None:
        _check(ToolCall.of(nearest_tool))


def _refuse_learning_from_fillers(fit: FrameType) -> None:
    arguments = inspect.getargvalues(fit)
    wrapper = arguments.locals.get("self")
    if not _reads_every_outcome(wrapper):
        return
    keywords = arguments.locals[arguments.keywords] if arguments.keywords else {}
    if any(name.split("__")[-1] == "selected" for name in keywords):
        raise HeckselectError(
            f"This {type(wrapper).__name__} reads y on every row, so it would take the fillers "
            "for outcomes and undo the correction. Use the Heckman estimator by itself, in a "
            "pipeline or in a search."
        )


def _reads_every_outcome(wrapper: object) -> bool:
    if isinstance(wrapper, VotingClassifier | VotingRegressor):
        members = [own for _, own in wrapper.estimators if own != "drop"]
        return not all(get_routing_for_object(own).consumes("fit", ["selected"]) for own in members)
    if isinstance(wrapper, BaggingClassifier | BaggingRegressor):
        return wrapper.oob_score
    return isinstance(wrapper, _LEARN_FROM_Y)


def _refuse_moving_columns(wrapper: object) -> None:
    is_bagged = isinstance(wrapper, BaggingClassifier | BaggingRegressor) and (
        wrapper.bootstrap_features or repr(wrapper.max_features) != "1.0"  # 1 is one column
    )
    if is_bagged or isinstance(wrapper, RFE | SequentialFeatureSelector):
        raise HeckselectError(
            f"{type(wrapper).__name__} passes on some of the columns without their names, so "
            "`selection_only` would mean other ones. Choose columns in a pipeline that keeps names."
        )


def _check(call: ToolCall) -> None:
    if call.splitter_has_groups and "groups" not in call.for_fit:
        raise HeckselectError(
            "With metadata routing off, `groups` reaches only the splitter, so the estimator would "
            f"merge the domains. {_TURN_ROUTING_ON}, and pass `groups` in `params=` or to a "
            "search's `fit`. If the groups are not domains, also call "
            "set_fit_request(groups=False) on the estimator."
        )
    if call.y is None:
        return
    y = read_outcomes(call.y)
    is_missing, mask = pd.isna(y), call.for_fit.get("selected")
    selected = ~is_missing if mask is None else read_selected(mask, len(y))
    filled = y[~selected & ~is_missing]
    fillers = pd.unique(filled)
    if call.encoded_labels is not None and (
        pd.isna(np.asarray(call.encoded_labels)).any() or not np.isin(fillers, y[selected]).all()
    ):
        raise HeckselectError(
            "cross_val_predict makes a class of every value in y, even NaN. Fill the unselected "
            "rows of y with one of the real classes, and pass `selected` in `params=`."
        )
    has_other_scorer = any(own is not Scoring.SELECTED for own in call.scorings)
    scores_fillers = has_other_scorer and _are_fillers(filled, y[selected])
    if scores_fillers or (is_missing.any() and Scoring.ALL_ROWS in call.scorings):
        raise HeckselectError(
            "This score takes every value of y for an outcome, even on unselected rows. Use "
            'heckselect.sklearn.selected_scorer, as in scoring=selected_scorer("r2"), on a Heckman '
            "estimator or a pipeline that ends in one."
        )
    if all(own is Scoring.ALL_ROWS for own in call.scorings):
        return
    _refuse_sorted_folds(call, y, selected)
    if call.is_routed:
        return
    if len(fillers):
        raise HeckselectError(
            "With metadata routing off, `selected` does not reach the scorer, which would take the "
            f"fillers in y for outcomes. {_TURN_ROUTING_ON}, and pass `selected` under that name."
        )
    if "groups" in call.for_fit and not call.splitter_has_groups and not selected.all():
        raise HeckselectError(
            "With metadata routing off, `groups` does not reach the scorer, which needs each "
            f"selected row's domain. {_TURN_ROUTING_ON}, and pass `groups` under that name."
        )


def _are_fillers(values: NDArray, outcomes: NDArray) -> bool:
    """One value, or mostly a few codes such as −98 and −99. Others may be a simulation's truth."""
    codes = values[~pd.Series(values).isin(outcomes)]
    is_coded = len(codes) > len(values) / 2 and len(pd.unique(codes)) <= len(codes) / 10
    return is_coded or len(pd.unique(values)) == 1


def _refuse_sorted_folds(call: ToolCall, y: NDArray, selected: Booleans) -> None:
    """The default splitters do not shuffle, and files often list the unselected rows last."""
    cv = call.cv
    if cv is None or isinstance(cv, Integral):
        cv = check_cv(cv, y, classifier=call.is_classifier)
    if not isinstance(cv, KFold | StratifiedKFold) or cv.shuffle:
        return
    for _, test in cv.split(y, y):
        outcomes = y[test][selected[test]]
        lacks_a_class = isinstance(cv, StratifiedKFold) and len(set(outcomes)) == 1
        if not len(outcomes) or (lacks_a_class and len(set(y[test])) > 1):
            raise HeckselectError(
                "A fold has no selected row to score, or has them in one class only. The rows may "
                f"be sorted by selection. Pass cv={type(cv).__name__}(shuffle=True)."
            )


def _scoring(estimator: Any, scorer: object) -> Scoring:
    """A scorer of None stands for the estimator's own `score`."""
    if scorer is not None:
        named = get_scorer(scorer) if isinstance(scorer, str) else scorer
        metric = getattr(named, "_score_func", None)
        if metric is None or "selected" in inspect.signature(metric).parameters:
            return Scoring.SELECTED
        is_theirs = getattr(metric, "__module__", "").startswith("sklearn.")
        return Scoring.ALL_ROWS if is_theirs else Scoring.OWN_METRIC
    if isinstance(estimator, Pipeline):
        return _scoring(estimator[-1], None)
    if hasattr(estimator, "refit") and hasattr(estimator, "scoring"):  # a search
        return _scoring(estimator.estimator, estimator.scoring)
    is_theirs = estimator.score.__module__.startswith("sklearn.")  # as an ensemble's is
    return Scoring.ALL_ROWS if is_theirs else Scoring.SELECTED
