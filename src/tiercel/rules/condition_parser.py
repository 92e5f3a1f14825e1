"""Parses conditions and weighted sums.

A conjunction is parsed into alternative boxes, as a box has one interval for each feature or sum.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tiercel.encoding.history import IS_MISSING, MAX_STEPS_SINCE, is_counter
from tiercel.encoding.naming import KEYWORDS, format_feature, format_name
from tiercel.encoding.spaces import Column
from tiercel.encoding.states import get_declared_column
from tiercel.policy.box_rule import LinearTerms
from tiercel.policy.feature_conditions import (
    UNBOUNDED,
    FeatureCondition,
    Interval,
    build_bounds,
    can_be_missing,
)
from tiercel.policy.linear_conditions import LINEAR_COLUMN
from tiercel.rules.features import (
    MAX_FLOAT32,
    FeatureResolver,
    check_bound,
    parse_missing_test,
    parse_value,
)
from tiercel.rules.tokenizer import BOOLEAN_VALUES, TokenStream

MAX_ALTERNATIVES = 1024  # The boxes of one line.

# Each comparison operator, and its equivalent when the operands are swapped.
_SWAPPED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "==": "="}
_MIN_NORMAL_FLOAT32 = float(np.finfo(np.float32).tiny)
_MAX_DISJUNCTIONS = 64  # The conditions of one line that have several alternatives.

Box = dict[LinearTerms, Interval]  # A single term of weight 1 stands for that feature.


class Sum(NamedTuple):
    """A weighted sum. coalesced has the features that count as 0 if they are missing."""

    terms: LinearTerms
    constant: float
    coalesced: frozenset[int]


def get_single_feature(terms: LinearTerms) -> int | None:
    """Return the feature that terms consists of, or None for a weighted sum."""
    (index, weight), *other_terms = terms
    return index if weight == 1 and not other_terms else None


class ConditionParser:
    """Parses conditions on the columns of a state."""

    def __init__(self, columns: Sequence[Column], resolver: FeatureResolver) -> None:
        self._columns, self._resolver = columns, resolver

    def parse_conditions(self, tokens: TokenStream) -> list[Box]:
        """Return boxes, of which one contains a state if and only if all conditions are true."""
        conditions = [self._parse_disjunction(tokens)]
        while tokens.accept_token("AND"):
            conditions.append(self._parse_disjunction(tokens))
        disjunctions = [boxes for boxes in conditions if len(boxes) > 1]
        if len(disjunctions) > _MAX_DISJUNCTIONS:
            raise ValueError(
                f"A line may have {_MAX_DISJUNCTIONS} conditions with IN, != or OR, but this one "
                f"has {len(disjunctions)}. Merge them with NOT IN."
            )
        result: list[Box] = [{}]
        for boxes in [*(boxes for boxes in conditions if len(boxes) == 1), *disjunctions]:
            if len(result) * len(boxes) > MAX_ALTERNATIVES:
                raise ValueError(
                    f"IN, != and OR give this line over {MAX_ALTERNATIVES:,} combinations of "
                    "ranges. Split it, or handle the excluded values in a rule above it."
                )
            pairs = [(first, second) for first in result for second in boxes]
            # Only a box that has several successors needs a copy.
            result = [first if len(boxes) == 1 else dict(first) for first, _ in pairs]
            conflicts = [
                self._intersect(box, second) for box, (_, second) in zip(result, pairs, strict=True)
            ]
            result = [box for box, name in zip(result, conflicts, strict=True) if name is None]
            if not result:
                raise _report_conflict(str(conflicts[0]))
        return result

    def parse_sum(self, tokens: TokenStream, allow_constant: bool) -> Sum:
        """Parse a feature or a sum such as `x - 2 * y + 1`."""
        weights: dict[int, float] = {}
        constants: list[float] = []
        coalesced = set()
        while not (weights or constants) or tokens.is_at_sign():
            weight = -1.0 if tokens.accept_token("+", "-") == "-" else 1.0
            is_term_missing = allow_constant and (not tokens or tokens.peek_token() in KEYWORDS)
            if tokens.is_at_number() or is_term_missing:
                weight *= tokens.read_number()
                if allow_constant and tokens.peek_token() != "*":
                    constants.append(weight)
                    continue
                tokens.expect_token("*")
            if (tokens.peek_token(), tokens.peek_token(1)) == ("COALESCE", "("):
                coalesced.add(index := self._parse_coalesced(tokens))
            else:
                index = self._resolver.parse_feature(tokens)
            name = self._columns[index].name
            if index in weights:
                raise ValueError(f"A sum contains {name} twice. Merge the two terms.")
            if not _MIN_NORMAL_FLOAT32 <= abs(weight) < MAX_FLOAT32:
                raise ValueError(
                    f"The weight of {name} is {weight:g}; expected a magnitude from 1e-37 to 1e38. "
                    "For 0, drop the term."
                )
            weights[index] = float(np.float32(weight))
        if tokens.peek_token() in ("*", "/"):
            raise ValueError("Write a weight before its feature, as in: 0.5 * x")
        if len(constants) > 1:
            raise ValueError(f"A sum contains {len(constants)} constants. Merge them.")
        return Sum(tuple(sorted(weights.items())), sum(constants), frozenset(coalesced))

    def reject_categories(self, terms: LinearTerms, context: str) -> None:
        """Raise ValueError if a term's number has no meaning. context names where it occurs."""
        for index, _ in terms:
            column = self._columns[index]
            if column.labels or column.has_missing_category:
                cause = "has labels" if column.labels else "is discrete and may be missing,"
                value = format_name(column.labels[0]) if column.labels else f"{column.low:g}"
                raise ValueError(
                    f"{column.name} {cause} and cannot be in {context}. Write one rule for each "
                    f"{'label' if column.labels else 'value'}, as in: "
                    f"IF {format_feature(column)} = {value}"
                )

    def _parse_coalesced(self, tokens: TokenStream) -> int:
        tokens.expect_token("COALESCE")
        tokens.expect_token("(")
        index = self._resolver.parse_feature(tokens)
        for token in ",0)":
            tokens.expect_token(token)
        self.reject_categories(((index, 1.0),), "COALESCE")
        return index

    def _parse_disjunction(self, tokens: TokenStream) -> list[Box]:
        """Parse a condition, or several that are joined by OR within parentheses."""
        is_parenthesized = tokens.accept_token("(")
        parts = [self._parse_condition(tokens)]
        while is_parenthesized and tokens.expect_token("OR", ")") == "OR":
            parts.append(self._parse_condition(tokens))
        boxes = [part for part in parts if isinstance(part, dict)]
        by_feature: dict[int, FeatureCondition] = {}
        for part in parts:
            if isinstance(part, FeatureCondition):
                union = by_feature.setdefault(part.feature, part._replace(intervals=[]))
                union.intervals.extend(part.intervals)
                if part.allows_missing:
                    by_feature[part.feature] = union._replace(allows_missing=True)
        for condition in by_feature.values():
            boxes += [
                {((index, 1.0),): interval for index, interval in bounds.items()}
                for bounds in build_bounds(condition, self._columns)
            ]
        if not boxes:
            raise _report_conflict(self._columns[next(iter(by_feature))].name)
        return boxes

    def _parse_condition(self, tokens: TokenStream) -> FeatureCondition | Box:
        comparisons: list[tuple[Sum, str, float]] = []
        leading_bound = None
        if tokens.is_at_number() and tokens.peek_token(1) != "*":
            value = tokens.read_number()
            leading_bound = _SWAPPED_OPERATORS[tokens.expect_token(*_SWAPPED_OPERATORS)], value
        is_negated = bool(tokens.accept_token("NOT"))
        left = self.parse_sum(tokens, allow_constant=False)
        column, is_test = self._get_column(left.terms), tokens.peek_token() in ("!=", "IN", "NOT")
        is_comparison = leading_bound or tokens.peek_token() in (*_SWAPPED_OPERATORS, "IS")
        if (is_negated and (is_comparison or is_test)) or (is_test and not column.is_discrete):
            if tokens.peek_token() == "IN" and not is_negated:
                raise ValueError(f"IN needs a feature with labels, and {column.name} is a number.")
            raise ValueError(
                f"A comparison of {column.name} cannot be negated. Use the opposite operator, or "
                "put a rule for the excluded value above this one."
            )
        if leading_bound:
            comparisons.append((left, *leading_bound))
        elif is_test:
            return self._parse_membership(tokens, left.terms[0][0])
        elif test := parse_missing_test(tokens):
            return self._create_missing_test(left, test == IS_MISSING)
        if operator := tokens.accept_token(*_SWAPPED_OPERATORS):
            difference = self._parse_right_side(tokens, left)
            comparisons.append((difference, operator, difference.constant))
        if not comparisons:
            if column is LINEAR_COLUMN:
                raise ValueError("Compare the sum with a number, as in: x + 2 * y > 0")
            if not column.is_flag:
                example = f"= {format_name(column.labels[0])}" if column.labels else "> 0"
                raise ValueError(
                    f"{column.name} is not a flag. Compare it, as in: "
                    f"{format_feature(column)} {example}"
                )
            comparisons.append((left, "=", 0.0 if is_negated else 1.0))
        return self._combine_comparisons(comparisons)

    def _combine_comparisons(
        self, comparisons: list[tuple[Sum, str, float]]
    ) -> FeatureCondition | Box:
        box: Box = {}
        for (terms, _, _), operator, value in comparisons:
            interval = _create_interval(operator, value, self._get_column(terms))
            if name := self._intersect(box, {terms: interval}):
                raise _report_conflict(name)
        (terms, interval), *others = box.items()
        index = get_single_feature(terms)
        if index is not None and not others and not comparisons[0][0].coalesced:
            return FeatureCondition(index, [interval])
        for (terms, _, coalesced), _, _ in comparisons:
            for index, _ in terms:
                column = self._columns[index]
                if column.has_missing_category:
                    self.reject_categories(((index, 1.0),), "a sum")
                if column.missing_flag is not None and index not in coalesced:
                    box[((column.missing_flag, 1.0),)] = 0, 0
        return box

    def _parse_membership(self, tokens: TokenStream, index: int) -> FeatureCondition:
        """Parse `!= value`, `IN values` or `NOT IN values`."""
        column = get_declared_column(self._columns[index])
        is_complement = tokens.accept_token("NOT")
        operator = tokens.expect_token("IN") if is_complement else tokens.expect_token("IN", "!=")
        is_parenthesized = operator == "IN" and tokens.accept_token("(")
        values = {parse_value(tokens, column)}
        while operator == "IN" and tokens.accept_token(","):
            values.add(parse_value(tokens, column))
        if is_parenthesized:
            tokens.expect_token(")")
        for value in values:
            if not (column.low <= value <= column.high and float(value).is_integer()):
                raise ValueError(
                    f"{column.name} is compared with {value:g}; expected an integer from "
                    f"{column.low:g} to {column.high:g}."
                )
        if operator == "IN" and not is_complement:
            return FeatureCondition(index, [(value, value) for value in values])
        edges = [column.low - 1, *sorted(values), column.high + 1]
        return FeatureCondition(index, [(low + 1, high - 1) for low, high in pairwise(edges)])

    def _create_missing_test(self, operand: Sum, is_missing: bool) -> FeatureCondition:
        index = get_single_feature(operand.terms)
        if index is None or operand.coalesced:
            raise ValueError("IS MISSING applies to one feature, and not to a sum.")
        if not can_be_missing(column := self._columns[index]):
            raise ValueError(
                f"{column.name} is never missing. Declare a feature with OPTIONAL at the end of "
                "its SENSE line, or in NamedBox(optional=...)."
            )
        return FeatureCondition(index, [] if is_missing else [UNBOUNDED], is_missing)

    def _parse_right_side(self, tokens: TokenStream, left: Sum) -> Sum:
        """Return the terms of left minus those of the right side, and the right side's constant."""
        column = self._get_column(left.terms)
        # A label or a Boolean takes precedence over a feature of the same name.
        if column.labels or (column.is_flag and tokens.peek_token() in BOOLEAN_VALUES):
            if tokens.peek_token(1) == "(":
                raise ValueError(
                    f"{column.name} has labels, and can be compared only with one of them."
                )
            return left._replace(constant=parse_value(tokens, column))
        right = self.parse_sum(tokens, allow_constant=True)
        self.reject_categories(right.terms, "the right side of a comparison")
        weights = dict(left.terms)
        for index, weight in right.terms:
            if index in weights:
                name = self._columns[index].name
                raise ValueError(f"{name} is on both sides of a comparison. Merge the two terms.")
            weights[index] = -weight
        terms = tuple(sorted(weights.items()))
        return Sum(terms, right.constant, left.coalesced | right.coalesced)

    def _get_column(self, terms: LinearTerms) -> Column:
        index = get_single_feature(terms)
        return LINEAR_COLUMN if index is None else get_declared_column(self._columns[index])

    def _intersect(self, box: Box, other: Box) -> str | None:
        """Restrict box to other in place. If it becomes empty, return the name of the cause."""
        for terms, (low, high) in other.items():
            old_low, old_high = box.get(terms, UNBOUNDED)
            low, high = box[terms] = max(low, old_low), min(high, old_high)
            if low > high:
                return self._get_column(terms).name
        return None


def _create_interval(operator: str, value: float, column: Column) -> Interval:
    """Return the inclusive bounds of `column operator value`."""
    bound = np.float32(check_bound(value, column.name))
    is_inclusive, (low, high) = "=" in operator, UNBOUNDED
    if "<" not in operator:
        low = float(bound if is_inclusive else np.nextafter(bound, np.inf))
    if ">" not in operator:
        high = float(bound if is_inclusive else np.nextafter(bound, -np.inf))
    if is_counter(column) and (value > MAX_STEPS_SINCE or low > MAX_STEPS_SINCE):
        raise ValueError(
            f"{column.name} stops counting at {MAX_STEPS_SINCE:,}, so it never exceeds that. "
            f"Compare it with a lower number."
        )
    return low, high


def _report_conflict(name: str) -> ValueError:
    return ValueError(f"No value of {name} satisfies all conditions of this rule.")
