"""Finds the condition that selects the samples with the highest total benefit."""

import math
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.encoding.history import is_counter, is_history_feature
from tiercel.encoding.spaces import Column
from tiercel.induction.rounding import compute_max_steps, compute_threshold, round_weights
from tiercel.induction.sparse_regression import fit_logistic_path, select_candidates
from tiercel.jit import kernel
from tiercel.policy.box_rule import LinearCondition, LinearTerms

# Costs, as fractions of the cost of a rule.
_CONDITION_COST, _TERM_COST, _COMPARISON_COST, _ROUNDING_COST = 0.25, 0.15, 0.05, 0.05
_HISTORY_COST = 0.25  # For each use of a history feature.

_SIGNIFICANT_DIGITS = 2  # Of the weights of a sum.
_BIN_COUNT, _BINS_PER_STD = 64, 10
_MAX_INPUT = 8.0  # Standardized values are clipped for regression.
_MIN_REGRESSION_SAMPLES, _MAX_REGRESSION_SAMPLES = 40, 1500
_CHUNK_CELLS = 2**17  # The feature values that one slice standardizes.


class Condition(NamedTuple):
    """A single term has the weight 1, and is a bound on that feature."""

    bounds: LinearCondition
    holds: Bools  # (sample_count,)
    cost: float


class Samples:
    """States, with what the search needs to know about their features. Call `prepare` first.

    Attributes:
        is_labeled: For each feature, whether its values are labels.
        numeric_features: The features that weighted sums may use.
        inputs: (sample_count, len(numeric_features)): their standardized values.
        stds: Their standard deviations.
    """

    def __init__(self, states: Floats, features: Sequence[Column], max_terms: int) -> None:
        self.states, self.max_terms = states, max_terms
        self._is_categorical = np.array([f.is_discrete and f.value_count > 2 for f in features])
        self.is_labeled = np.array([bool(feature.labels) for feature in features])
        self._is_summable = np.array([not (f.is_discrete or is_counter(f)) for f in features])
        self._feature_costs = [_HISTORY_COST * is_history_feature(f) for f in features]

    def prepare(self) -> Generator[None]:
        """Compute the statistics of the features, and yield after each slice of the work."""
        sample_count, feature_count = self.states.shape
        self._columns = np.empty((feature_count, sample_count), np.float32)
        standardized = np.empty_like(self._columns)
        self._bins = np.empty((feature_count, sample_count), np.uint8)
        self._is_integer, stds = np.empty(feature_count, bool), np.empty(feature_count)
        chunk_size = _CHUNK_CELLS // sample_count + 1
        for start in range(0, feature_count, chunk_size):
            yield
            part = slice(start, start + chunk_size)
            self._columns[part] = self.states[:, part].T
            results = standardized[part], self._bins[part], self._is_integer[part], stds[part]
            _standardize(self._columns[part], self._is_categorical[part], *results)
        yield
        self._varying_features = np.flatnonzero(stds)
        self.numeric_features = np.flatnonzero((stds > 0) & self._is_summable & ~self.is_labeled)
        self.stds = stds[self.numeric_features]
        self.inputs = np.empty((sample_count, len(self.stds)), np.float32)
        for start in range(0, len(self.stds), chunk_size):
            part = slice(start, start + chunk_size)
            self.inputs[:, part] = standardized[self.numeric_features[part]].T
            yield

    def compute_sums(self, terms: LinearTerms, rows: Ints | slice = slice(None)) -> Doubles:
        (first_feature, first_weight), *other_terms = terms
        sums = np.float64(first_weight) * self._columns[first_feature, rows]
        for feature, weight in other_terms:
            sums += np.float64(weight) * self._columns[feature, rows]
        return sums

    def create_condition(self, bounds: LinearCondition) -> Condition:
        values = self._compute_values(bounds.terms, slice(None))
        return Condition(
            bounds,
            (bounds.lower <= values) & (values <= bounds.upper),
            self._compute_cost(bounds.terms),
        )

    def find_input_indices(self, terms: LinearTerms) -> Ints:
        return np.flatnonzero(np.isin(self.numeric_features, [feature for feature, _ in terms]))

    def find_condition(
        self, rows: Ints, benefits: Doubles, rule_cost: float, terms: LinearTerms = ()
    ) -> tuple[Condition | None, float]:
        """Return the best condition for rows, and its total benefit minus its cost.

        terms are those of the condition that it would replace, whose threshold is also refitted.
        """
        is_relevant = benefits != 0
        rows, benefits = rows[is_relevant], benefits[is_relevant]
        if len(rows) < 2 or not len(self._varying_features):
            return None, -math.inf
        feature = _screen_features(
            self._bins,
            self._varying_features,
            self._is_categorical,
            rows,
            benefits,
            np.zeros(_BIN_COUNT),
        )
        candidates: list[LinearTerms] = [((feature, 1.0),), terms]
        max_gain = benefits.clip(0).sum()
        best_bounds, best_gain = None, -math.inf
        for is_oblique in (False, True):
            if is_oblique:
                if max_gain - best_gain < rule_cost * (_CONDITION_COST + _TERM_COST):
                    break
                candidates = self._propose_sums(rows, benefits, terms)
            for candidate in dict.fromkeys(filter(None, candidates)):
                bounds, gain = self._fit_bounds(candidate, rows, benefits, rule_cost)
                if (gain := gain - rule_cost * self._compute_cost(candidate)) > best_gain:
                    best_bounds, best_gain = bounds, gain
        return self.create_condition(best_bounds) if best_bounds else None, best_gain

    def _compute_cost(self, terms: LinearTerms) -> float:
        cost = _CONDITION_COST + sum(self._feature_costs[feature] for feature, _ in terms)
        if [weight for _, weight in terms] == [1, -1]:
            return cost + _COMPARISON_COST
        return cost + _TERM_COST * (len(terms) - 1)

    def _compute_values(self, terms: LinearTerms, rows: Ints | slice) -> Floats:
        limit = np.finfo(np.float32).max
        return self.compute_sums(terms, rows).clip(-limit, limit).astype(np.float32)

    def _fit_bounds(
        self, terms: LinearTerms, rows: Ints, benefits: Doubles, rule_cost: float
    ) -> tuple[LinearCondition, float]:
        values, infinity = self._compute_values(terms, rows), np.float32(np.inf)
        if self._is_categorical[terms[0][0]] and len(terms) == 1:
            categories, indices = np.unique(values, return_inverse=True)
            totals = np.bincount(indices, benefits)
            category = categories[totals.argmax()]
            return LinearCondition(terms, category, category), totals.max()
        order, max_step = values.argsort(), compute_max_steps(values[:, None])[0]
        threshold, is_upper, gain = _find_threshold(
            values[order], benefits[order].cumsum(), _ROUNDING_COST * rule_cost, max_step
        )
        is_integer = len(terms) == 1 and self._is_integer[terms[0][0]]
        bound = np.float32(math.floor(threshold) if is_integer else threshold)
        if is_upper:
            return LinearCondition(terms, -infinity, bound), gain
        next_value = max(np.nextafter(bound, infinity), bound + np.float32(is_integer))
        return LinearCondition(terms, next_value, infinity), gain

    def _propose_sums(self, rows: Ints, benefits: Doubles, terms: LinearTerms) -> list[LinearTerms]:
        """Return logistic regressions with each number of terms, and a difference of features."""
        if min(self.max_terms, len(self.stds)) < 2 or len(rows) < _MIN_REGRESSION_SAMPLES:
            return []
        stride = len(rows) // _MAX_REGRESSION_SAMPLES + 1
        inputs, benefits = self.inputs[rows[::stride]], benefits[::stride]
        indices = select_candidates(inputs, benefits, self.find_input_indices(terms))
        path = fit_logistic_path(inputs[:, indices], benefits > 0, np.abs(benefits))
        proposals = []
        for coefficients in path[2 : self.max_terms + 1]:
            if np.count_nonzero(coefficients) < 2 or not np.isfinite(coefficients).all():
                continue
            kept, weights = np.flatnonzero(coefficients), coefficients / self.stds[indices]
            features = self.numeric_features[indices[kept]].tolist()
            weights = weights[kept] / weights[np.abs(coefficients).argmax()]
            rounded = round_weights(weights, _SIGNIFICANT_DIGITS).tolist()
            if all(rounded):
                proposals.append(tuple(zip(features, rounded, strict=True)))
            if len(kept) == 2 and weights.prod() < 0:
                proposals.append(tuple(zip(features, (1.0, -1.0), strict=True)))
        return proposals


@kernel
def _standardize(
    columns: Floats,
    is_categorical: Bools,
    standardized: Floats,
    bins: NDArray[np.uint8],
    is_integer: Bools,
    stds: Doubles,
) -> None:
    """Fill the last four arguments. Each has one row or element for each feature."""
    for feature in range(len(columns)):
        values, mean, variance, fraction = columns[feature], 0.0, 0.0, 0.0
        for value in values:
            mean += np.float64(value) - values[0]
            fraction += value - np.floor(value)
        mean = values[0] + mean / values.size
        for value in values:
            variance += (value - mean) ** 2
        stds[feature], is_integer[feature] = math.sqrt(variance / values.size), fraction == 0
        scale = 1 / stds[feature] if variance else 0.0
        for sample, value in enumerate(values):
            z_score = min(max((value - mean) * scale, -_MAX_INPUT), _MAX_INPUT)
            standardized[feature, sample] = z_score
            index = min(max(z_score * _BINS_PER_STD + _BIN_COUNT / 2, 0), _BIN_COUNT - 1)
            bins[feature, sample] = int(value) % _BIN_COUNT if is_categorical[feature] else index


@kernel
def _screen_features(
    bins: NDArray[np.uint8],
    features: Ints,
    is_categorical: Bools,
    rows: Ints,
    benefits: Doubles,
    histogram: Doubles,
) -> int:
    """Return the feature whose bins allow the best condition. histogram is scratch."""
    total, best_feature, best_gain = benefits.sum(), features[0], -np.inf
    for feature in features:
        for index in range(histogram.size):
            histogram[index] = 0
        feature_bins = bins[feature]
        for index, row in enumerate(rows):
            histogram[feature_bins[row]] += benefits[index]
        below = 0.0
        for bin_total in histogram:
            below += bin_total
            gain = bin_total if is_categorical[feature] else max(below, total - below)
            if gain > best_gain:
                best_feature, best_gain = feature, gain
    return int(best_feature)


@kernel
def _find_threshold(
    values: Floats, cumulative_benefits: Doubles, tolerance: float, max_step: float
) -> tuple[float, bool, float]:
    """Return a threshold in sorted values, whether it is an upper bound, and the total benefit.

    Of the thresholds whose benefit is within tolerance of the best, it has the fewest digits.
    """
    total = cumulative_benefits[-1]
    best_index, is_upper, best_gain = -1, True, -np.inf
    for index in range(values.size - 1):
        if values[index] < values[index + 1]:
            below = cumulative_benefits[index]
            if max(below, total - below) > best_gain:
                best_index, is_upper, best_gain = (
                    index,
                    2 * below >= total,
                    max(below, total - below),
                )
    if best_index < 0:
        return 0.0, True, -np.inf
    first = last = best_index
    for step in (-1, 1):
        index = best_index + step
        while 0 <= index < values.size - 1:
            if values[index] < values[index + 1]:
                below = cumulative_benefits[index]
                if (below if is_upper else total - below) < best_gain - tolerance:
                    break
                first, last = min(first, index), max(last, index)
            index += step
    threshold = compute_threshold(values[first], values[last + 1], max_step)
    index = first
    while index < last and values[index + 1] <= threshold:
        index += 1
    below = cumulative_benefits[index]
    return float(threshold), is_upper, below if is_upper else total - below
