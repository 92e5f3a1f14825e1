"""Parses the EXPECT lines that `verify` proves."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.feature_conditions import UNBOUNDED, Interval
from tiercel.rules.condition_parser import MAX_ALTERNATIVES, ConditionParser, get_single_feature
from tiercel.rules.features import MAX_FLOAT32, FeatureResolver
from tiercel.rules.parser import RuleParser
from tiercel.rules.solver.state_space import MAX_ENCODED_ACTION, complement_interval
from tiercel.rules.tokenizer import TokenStream

ActionBox = dict[int, Interval]  # Bounds on the actions of some branches.

_LABEL_TERMINATORS = ("", "IF", ",")


class Expectation(NamedTuple):
    """Violated where one of premises matches, and the encoded action is in one of violations."""

    premises: list[BoxRule]
    violations: list[ActionBox]


class ExpectationParser:
    """Parses expectations for the columns of a state, and one set of actions."""

    def __init__(self, features: Sequence[Column], actions: ActionEncoder) -> None:
        self._actions, self._rules = actions, RuleParser(features, actions)
        # An outcome is a condition on the action branches.
        resolver = FeatureResolver(actions.columns, (), "action")
        self._outcomes = ConditionParser(actions.columns, resolver)

    def parse_line(self, line: str) -> Expectation:
        tokens = TokenStream(line)
        tokens.expect_token("EXPECT")
        is_negated = tokens.accept_token("NOT")
        boxes = self._parse_outcome(tokens)
        numbers = [sign * number for number in tokens.read_numbers for sign in (1, -1)]
        if is_negated and any(len(box) > 1 for box in boxes):
            raise ValueError(
                "NOT before conditions on several actions is ambiguous. Write one line for each, "
                "or for `not both`: EXPECT (a != 1 OR b != 1)"
            )
        premises = self._rules.parse_premise(tokens)
        tokens.expect_end()
        boxes = [
            {branch: self._encode_interval(branch, one, numbers) for branch, one in box.items()}
            for box in boxes
        ]
        return Expectation(premises, boxes if is_negated else _complement_boxes(boxes))

    def _parse_outcome(self, tokens: TokenStream) -> list[ActionBox]:
        """Return alternative bounds on actions, in the environment's units."""
        column, *others = self._actions.columns
        is_bare = tokens.peek_token(1) in _LABEL_TERMINATORS
        if is_bare and not others and (column.labels or tokens.is_at_number()):
            values = [self._rules.parse_constant(tokens, 0)]
            while tokens.accept_token(","):
                values.append(self._rules.parse_constant(tokens, 0))
            return [{0: (float(np.float32(value)),) * 2} for value in values]
        boxes = []
        for box in self._outcomes.parse_conditions(tokens):
            boxes.append(ActionBox())
            for terms, interval in box.items():
                if (branch := get_single_feature(terms)) is None:
                    raise ValueError("Compare each action with a number, as in: EXPECT aim <= 0.5")
                boxes[-1][branch] = interval
        return boxes

    def _encode_interval(self, branch: int, interval: Interval, numbers: list[float]) -> Interval:
        """Return the bounds of the encoded actions for which `act` returns a value in interval."""
        low, high = interval
        if not self._actions.continuous[branch]:
            offset = self._actions.columns[branch].low
            return float(np.ceil(low) - offset), float(np.floor(high) - offset)
        # `THEN aim = 0.3` may return 0.29999995, which must count as 0.3 in an expectation.
        for number, min_value, max_value in self._list_equal_ranges(branch, numbers):
            if interval[0] in (number, _step_float(number, np.inf)):
                low = min_value if interval[0] == number else _step_float(max_value, np.inf)
            if interval[1] in (number, _step_float(number, -np.inf)):
                high = max_value if interval[1] == number else _step_float(min_value, -np.inf)
        # Positive floats are in the order of their bit patterns.
        patterns = range(int(np.float32(MAX_ENCODED_ACTION).view(np.int32)) + 1)

        def decode_pattern(pattern: int) -> float:
            return self._decode_action(branch, float(np.int32(pattern).view(np.float32)))

        first = bisect.bisect_left(patterns, low, key=decode_pattern)
        last = bisect.bisect_right(patterns, high, key=decode_pattern) - 1
        low, high = np.array([first, max(last, 0)], np.int32).view(np.float32).tolist()
        return low, high if last >= 0 else -1.0

    def _list_equal_ranges(
        self, branch: int, numbers: list[float]
    ) -> Iterator[tuple[float, float, float]]:
        """Yield each number as a float32, and the range of the actions that stand for it."""
        column = self._actions.columns[branch]
        for number in () if self._actions.is_rounded[branch] else numbers:
            if column.low <= number <= column.high and abs(number) < MAX_FLOAT32:
                rounded = float(np.float32(number))
                encoded = (self._actions.encode_value(branch, one) for one in (number, rounded))
                values = [rounded, *(self._decode_action(branch, one) for one in encoded)]
                yield rounded, min(values), max(values)

    def _decode_action(self, branch: int, encoded_value: float) -> float:
        """Return what `act` returns on branch, as a float32."""
        encoded_action = np.zeros(len(self._actions.columns), np.float32)
        encoded_action[branch] = encoded_value
        return float(self._actions.vectors.encode(self._actions.decode(encoded_action))[branch])


def _step_float(value: float, direction: float) -> float:
    return float(np.nextafter(np.float32(value), np.float32(direction)))


def _complement_boxes(boxes: list[ActionBox]) -> list[ActionBox]:
    """Return disjoint boxes that hold all that is in none of boxes."""
    result = [ActionBox()]
    for box in boxes:
        parts = []
        for remainder in result:
            for branch, interval in box.items():
                low, high = remainder.get(branch, UNBOUNDED)
                for outside in complement_interval(interval):
                    part = max(low, outside[0]), min(high, outside[1])
                    if part[0] <= part[1]:
                        parts.append(remainder | {branch: part})
                low, high = max(low, interval[0]), min(high, interval[1])
                if low > high:
                    break
                remainder = remainder | {branch: (low, high)}
        result = parts
        if len(result) > 4 * MAX_ALTERNATIVES:
            raise ValueError("This outcome has too many combinations. Split it into several lines.")
    return result
