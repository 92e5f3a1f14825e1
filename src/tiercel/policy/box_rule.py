"""A rule in numeric form."""

from typing import NamedTuple

import numpy as np

from tiercel.array_types import Floats

LinearTerms = tuple[tuple[int, float], ...]  # (feature index, weight) pairs, sorted by index


class LinearCondition(NamedTuple):
    """Inclusive bounds on a weighted sum of features."""

    terms: LinearTerms
    lower: np.float32
    upper: np.float32


class Formula(NamedTuple):
    """A continuous action in the environment's units: intercept plus a weighted sum of features.

    The result is clipped to the action's bounds. All numbers are exact in float32.
    """

    terms: LinearTerms
    intercept: float


class BoxRule(NamedTuple):
    """Selects an action on one branch for the states within inclusive bounds."""

    lower: Floats  # (feature_count,); -inf where a feature has no lower bound
    upper: Floats
    branch: int
    encoded_action: float
    value: float
    support: int
    fallbacks: tuple[int, ...] = ()  # The action indices to try if encoded_action is masked.
    linear_conditions: tuple[LinearCondition, ...] = ()
    formula: Formula | None = None  # If set, encoded_action is only a typical value.
    # Rules on different branches with the same rule_id have the same conditions, and are printed
    # and counted as one. Within a branch, the ids increase.
    rule_id: int | None = None
    is_agreement: bool = False  # Whether value is an agreement, and not an expected return.

    @property
    def is_unconditional(self) -> bool:
        return not (
            self.linear_conditions or np.isfinite(self.lower).any() or np.isfinite(self.upper).any()
        )


def list_used_features(rule: BoxRule) -> set[int]:
    """Return the columns in the conditions and the formula of rule."""
    features = set(np.flatnonzero(np.isfinite(rule.lower) | np.isfinite(rule.upper)).tolist())
    for expression in filter(None, (*rule.linear_conditions, rule.formula)):
        features.update(feature for feature, _ in expression.terms)
    return features
