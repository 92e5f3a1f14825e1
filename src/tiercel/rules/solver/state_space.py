"""The states of an agent, with one more column for each weighted sum and formula."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Floats
from tiercel.encoding.actions import CONTINUOUS_LEVELS
from tiercel.encoding.history import Function, Operation, is_counter
from tiercel.encoding.states import StateEncoder
from tiercel.policy.box_rule import BoxRule, LinearCondition, LinearTerms
from tiercel.policy.feature_conditions import UNBOUNDED, FeatureCondition, Interval, build_bounds
from tiercel.policy.linear_conditions import append_linear_values
from tiercel.rules.features import MAX_FLOAT32
from tiercel.rules.solver.regions import Region, contains_region, intersect_regions

MAX_ENCODED_ACTION = CONTINUOUS_LEVELS - 1


class Expression(NamedTuple):
    """A weighted sum. With action_range, its column holds a formula's encoded action."""

    terms: LinearTerms
    intercept: float = 0.0
    action_range: Interval | None = None


class StateSpace:
    """Columns below feature_count are those of a state. The others are added on first use.

    Args:
        is_bounded: Whether numbers keep to their declared bounds, which `act` does not require.

    Attributes:
        domain: The bound of each side that the declared spaces give.
        exclusions: Regions within the domain that no state is in.
        term_starts, term_features, term_weights: The terms of expressions, as a sparse matrix.
        parameters: For each expression: its intercept, and its action's low and high, or NaN.
    """

    def __init__(self, encoder: StateEncoder, is_bounded: bool = True) -> None:
        self.encoder, self.columns, self.feature_count = encoder, encoder.columns, encoder.width
        if not is_bounded:
            self.columns = [
                column if column.is_discrete else column._replace(low=-np.inf, high=np.inf)
                for column in self.columns
            ]
        self.is_integer = np.array([one.is_discrete or is_counter(one) for one in self.columns])
        start = encoder.observation_indices.start
        for leaf in encoder.features.leaves:
            if is_bounded and np.dtype(leaf.space.dtype).kind != "f":
                self.is_integer[start : start + leaf.size] = True
            start += leaf.size
        # These columns can be 0, whatever their bounds.
        zero_columns = {i for i, one in enumerate(self.columns) if one.missing_flag is not None}
        history, indices = encoder.history, encoder.observation_indices
        for index, (function, source, _, _) in enumerate(history.features, indices.stop):
            if source < history.observation_size:
                self.is_integer[index] |= self.is_integer[indices.start + source]
            elif history.sources[source].is_discrete:
                self.is_integer[index] = True
            elif function == Function.PREVIOUS:  # It is 0 in an episode's first step.
                zero_columns.add(index)
        self.expressions: list[Expression] = []
        self._expression_columns: dict[Expression, int] = {}
        self.term_starts, self.term_features = array("q", [0]), array("q")
        self.term_weights, self.parameters, self.domain = array("d"), array("d"), array("d")
        for index, column in enumerate(self.columns):
            low, high = _round_bound(column.low), _round_bound(column.high)
            if index in zero_columns:
                low, high = min(low, 0), max(high, 0)
            self.domain.extend((low, -high))
        candidates = (*self._list_missing_exclusions(), *self._list_counter_exclusions())
        regions = map(self.create_region, candidates)
        self.exclusions = [region for region in regions if region is not None]

    def add_expression(self, expression: Expression) -> int:
        """Return the column of expression."""
        if expression not in self._expression_columns:
            self._expression_columns[expression] = self.feature_count + len(self.expressions)
            self.expressions.append(expression)
            self.term_features.extend(feature for feature, _ in expression.terms)
            self.term_weights.extend(weight for _, weight in expression.terms)
            self.term_starts.append(len(self.term_features))
            action_range = expression.action_range
            self.parameters.extend((expression.intercept, *(action_range or (math.nan, math.nan))))
            self.domain.extend((0, -MAX_ENCODED_ACTION) if action_range else [-MAX_FLOAT32] * 2)
        return self._expression_columns[expression]

    def create_region(self, intervals: Mapping[int, Interval]) -> Region | None:
        """Return the region with these bounds on columns, or None if it is outside the domain."""
        region = {}
        for column, (low, high) in intervals.items():
            if self._is_integer_column(column):
                low, high = float(np.ceil(low)), float(np.floor(high))
            if max(low, self.domain[2 * column]) > min(high, -self.domain[2 * column + 1]):
                return None
            for side, bound in ((2 * column, low), (2 * column + 1, -high)):
                if bound > self.domain[side]:
                    region[side] = bound
        return region

    def convert_rule(self, rule: BoxRule) -> Region | None:
        """Return the region in which rule matches, or None if its bounds exclude every state."""
        indices = np.flatnonzero(np.isfinite(rule.lower) | np.isfinite(rule.upper))
        bounds = zip(rule.lower[indices].tolist(), rule.upper[indices].tolist(), strict=True)
        region = self.create_region(dict(zip(indices.tolist(), bounds, strict=True)))
        for terms, low, high in rule.linear_conditions:
            # Rounding is symmetric, so a sum and its negation share a column.
            if min(terms, key=lambda term: abs(term[1]) != 1)[1] < 0:
                terms, low, high = tuple((index, -weight) for index, weight in terms), -high, -low
            is_feature = len(terms) == 1 and terms[0][1] == 1
            column = terms[0][0] if is_feature else self.add_expression(Expression(terms))
            other = self.create_region({column: (float(low), float(high))})
            if region is None or other is None:
                return None
            region = intersect_regions(region, other)
        return region

    def convert_region(self, region: Region) -> BoxRule:
        """Return a rule with the conditions of region, which must not bound a formula."""
        upper = np.full(self.feature_count, np.inf, np.float32)
        lower, conditions = -upper, []
        for column in sorted({side // 2 for side in region}):
            low, high = region.get(2 * column, -np.inf), -region.get(2 * column + 1, -np.inf)
            if column < self.feature_count:
                lower[column], upper[column] = low, high
            else:
                terms = self.expressions[column - self.feature_count].terms
                conditions.append(LinearCondition(terms, np.float32(low), np.float32(high)))
        return BoxRule(lower, upper, 0, 0, 0, 0, linear_conditions=tuple(conditions))

    def negate_bound(self, side: int, bound: float) -> float:
        """Return the bound of `side ^ 1` that holds exactly where this one does not."""
        negation = float(np.nextafter(np.float32(-bound), np.float32(np.inf)))
        return float(math.ceil(negation)) if self._is_integer_column(side // 2) else negation

    def subtract_regions(
        self, region: Region, others: Sequence[Region]
    ) -> tuple[Region, list[Region]]:
        """Return a tighter region, and the exceptions within it that remain of others."""
        previous = None
        while region != previous:
            previous, remaining = region, []
            for other in others:
                if intersect_regions(region, other) is None:
                    continue
                stricter = {
                    side: bound
                    for side, bound in other.items()
                    if bound > region.get(side, -np.inf)
                }
                if len(stricter) == 1:
                    [(side, bound)] = stricter.items()
                    region = {**region, side ^ 1: self.negate_bound(side, bound)}
                else:
                    remaining.append(stricter)
            others = remaining
        exceptions: list[Region] = []
        for other in sorted(others, key=len):
            if not any(contains_region(exception, other) for exception in exceptions):
                exceptions.append(other)
        return region, [self._add_context(exception, region) for exception in exceptions]

    def list_features(self, column: int) -> list[int]:
        """Return the columns of a state on which column depends."""
        if column < self.feature_count:
            return [column]
        return [feature for feature, _ in self.expressions[column - self.feature_count].terms]

    def contains_states(self, states: Floats) -> Bools:
        """Return which states are within the domain."""
        lows, negated_highs = np.reshape(self.domain[: 2 * self.feature_count], (-1, 2)).T
        is_inside = (lows <= states) & (states <= -negated_highs)
        is_inside &= ~self.is_integer | (states == np.rint(states))
        return np.asarray(is_inside.all(axis=1))

    def match_states(self, regions: Sequence[Region], states: Floats) -> Iterator[Bools]:
        """Yield which states each region contains. No region may bound a formula."""
        columns = sorted({side // 2 for region in regions for side in region})
        sums = [column for column in columns if column >= self.feature_count]
        weights = np.zeros((len(sums), self.feature_count), np.float32)
        for row, column in enumerate(sums):
            for feature, weight in self.expressions[column - self.feature_count].terms:
                weights[row, feature] = weight
        extended = append_linear_values(states, weights).T.copy()
        values = dict(zip([*range(self.feature_count), *sums], extended, strict=True))
        for region in regions:
            is_inside = np.ones(len(states), bool)
            for side, bound in region.items():
                column_values = values[side // 2]
                is_inside &= column_values <= -bound if side % 2 else column_values >= bound
            yield is_inside

    def _add_context(self, part: Region, region: Region) -> Region:
        """Add to part what region says about its labels and missing values, for shorter text."""
        features = {feature for side in part for feature in self.list_features(side // 2)}
        context = {self.columns[feature].missing_flag for feature in features}
        context |= {side // 2 for side in part if self._is_category(side // 2)}
        return {side: bound for side, bound in region.items() if side // 2 in context} | dict(part)

    def _is_category(self, column: int) -> bool:
        return column < self.feature_count and self.columns[column].is_discrete

    def _is_integer_column(self, column: int) -> bool:
        return column < self.feature_count and bool(self.is_integer[column])

    def _list_missing_exclusions(self) -> Iterator[Mapping[int, Interval]]:
        """A missing number is 0, and one that is present is within its bounds."""
        for index, column in enumerate(self.columns):
            if (flag := column.missing_flag) is not None:
                declared = _round_bound(column.low), _round_bound(column.high)
                for is_missing, interval in ((1, (0.0, 0.0)), (0, declared)):
                    for outside in complement_interval(interval):
                        yield {flag: (is_missing, is_missing), index: outside}

    def _list_counter_exclusions(self) -> Iterator[Mapping[int, Interval]]:
        """STEPS_SINCE has its lowest value if and only if its condition has just been true."""
        history, indices = self.encoder.history, self.encoder.observation_indices
        sources = dict(enumerate(range(indices.start, indices.stop)))
        for index, feature in enumerate(history.features, indices.stop):
            is_action = feature.source >= history.observation_size
            is_discrete = history.sources[feature.source].is_discrete
            if feature.function == Function.PREVIOUS and is_action and is_discrete:
                sources[feature.source] = index
        for index, row in enumerate(history.table.tolist(), indices.stop):
            operation, source_index, low, high, restart = row
            if operation < Operation.COUNT_INSIDE:
                continue
            yield {index: (-np.inf, restart - 1)}
            if (source := sources.get(int(source_index))) is None:
                continue
            inside, outside = [(low, high)], complement_interval((low, high))
            if operation == Operation.COUNT_OUTSIDE:
                inside, outside = outside, inside
            elif operation == Operation.COUNT_MISSING:
                inside, outside = [], [UNBOUNDED]
            counts_missing = operation == Operation.COUNT_MISSING
            for condition, counts in (
                (FeatureCondition(source, inside, counts_missing), (restart + 1, np.inf)),
                (FeatureCondition(source, outside, not counts_missing), (restart, restart)),
            ):
                for bounds in build_bounds(condition, self.columns):
                    yield {**bounds, index: counts}


def complement_interval(interval: Interval) -> list[Interval]:
    """Return the intervals of the finite float32 numbers that are outside interval."""
    low, high = map(np.float32, interval)
    intervals: list[Interval] = []
    if low > -MAX_FLOAT32:
        intervals.append((-np.inf, float(np.nextafter(low, np.float32(-np.inf)))))
    if high < MAX_FLOAT32:
        intervals.append((float(np.nextafter(high, np.float32(np.inf))), np.inf))
    return intervals


def _round_bound(bound: float) -> float:
    return float(np.float32(min(max(bound, -MAX_FLOAT32), MAX_FLOAT32)))
