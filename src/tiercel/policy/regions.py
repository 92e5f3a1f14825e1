"""Sampling of states from the bounds of rules, and bounds around a state."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Doubles, Floats
from tiercel.encoding.spaces import Column
from tiercel.policy.box_rule import BoxRule, list_used_features

_SAMPLE_COUNT = 2048
_NEIGHBORHOOD_RADIUS = 0.25  # In standard deviations.
_MAX_EXTENT = 1e37  # Keeps sampled states within float32.


def sample_states(rules: Sequence[BoxRule], features: Sequence[Column]) -> Floats:
    """Return synthetic states, equally many from each rule's box. The result is deterministic."""
    generator = np.random.default_rng(0)
    unbounded = np.full(len(features), np.inf)
    boxes = np.array(
        [(rule.lower, rule.upper) for rule in rules] or [(-unbounded, unbounded)], np.float64
    )
    # An unbounded feature is sampled from the range of the rules' thresholds, plus a margin.
    extents = _compute_linear_extents(rules, len(features))
    thresholds = np.ma.masked_invalid(np.vstack([*boxes, -extents, extents]))
    minimum, maximum = thresholds.min(axis=0).filled(0), thresholds.max(axis=0).filled(0)
    margin = np.where(maximum > minimum, (maximum - minimum) / 2, np.maximum(np.abs(maximum), 1))
    lows, highs = np.array([(feature.low, feature.high) for feature in features], np.float64).T
    lows = np.where(np.isfinite(lows), lows, minimum - margin)
    highs = np.where(np.isfinite(highs), highs, maximum + margin)

    box_indices = generator.permutation(max(_SAMPLE_COUNT, len(boxes)))[:_SAMPLE_COUNT] % len(boxes)
    boxes = boxes[box_indices]
    lower = np.minimum(np.maximum(boxes[:, 0], lows), boxes[:, 1])
    upper = np.maximum(np.minimum(boxes[:, 1], highs), lower)
    is_discrete = np.array([feature.is_discrete for feature in features])
    stop = np.where(is_discrete, upper + 1, upper)
    states = lower + generator.random(lower.shape) * (stop - lower)
    states = np.where(is_discrete, np.floor(states).clip(lows, highs), states)
    for index, feature in enumerate(features):
        if feature.missing_flag is not None:
            states[states[:, feature.missing_flag] > 0, index] = 0
    return np.asarray(states, np.float32)


def _compute_linear_extents(rules: Sequence[BoxRule], feature_count: int) -> Doubles:
    """Return the magnitude at which each feature alone reaches the bounds of its linear conditions.

    The result is NaN for a feature that is in no linear condition.
    """
    extents = np.full(feature_count, np.nan)
    for rule in rules:
        for terms, *bounds in rule.linear_conditions:
            max_bound = max(abs(float(bound)) for bound in bounds if np.isfinite(bound))
            for feature, weight in terms:
                extent = min(max_bound / abs(weight), _MAX_EXTENT)
                extents[feature] = np.fmax(extents[feature], extent)
    return extents


def compute_neighborhood(
    state: Floats, rules: Sequence[BoxRule], reference_states: Floats, features: Sequence[Column]
) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds of the states to which feedback on state applies.

    The box crosses no rule's bound on a single feature. It bounds the features that rules use, or
    all features if they use none. reference_states provide each feature's standard deviation.
    """
    is_used = np.zeros(state.size, bool)
    for rule in rules:
        is_used[list(list_used_features(rule))] = True
    for index, feature in enumerate(features):
        if feature.missing_flag is not None:
            is_used[feature.missing_flag] |= is_used[index]
    lower, upper = np.full_like(state, -np.inf), np.full_like(state, np.inf)
    for index in np.flatnonzero(is_used).tolist() if is_used.any() else range(state.size):
        value, radius = state[index], 0.0
        if not features[index].is_discrete:
            radius = _NEIGHBORHOOD_RADIUS * reference_states[:, index].std(dtype=np.float64)
        decimals = 1 - int(np.floor(np.log10(radius or 1)))
        lower[index] = min(round(float(value - radius), decimals), value)
        upper[index] = max(round(float(value + radius), decimals), value)
        for rule in rules:
            # Each threshold is the smallest value on the upper side of one of the rule's bounds.
            for threshold in (rule.lower[index], np.nextafter(rule.upper[index], np.inf)):
                if threshold <= value:
                    lower[index] = max(lower[index], threshold)
                else:
                    upper[index] = min(upper[index], np.nextafter(threshold, -np.inf))
    return lower, upper
