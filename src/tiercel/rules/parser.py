"""Parses one line of rule text into rules in numeric form."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.policy.box_rule import BoxRule, Formula, LinearCondition
from tiercel.policy.constraints import Constraint
from tiercel.rules.condition_parser import (
    MAX_ALTERNATIVES,
    Box,
    ConditionParser,
    get_single_feature,
)
from tiercel.rules.features import MAX_FLOAT32, FeatureResolver, parse_value
from tiercel.rules.tokenizer import NUMBER_PATTERN, TokenStream
from tiercel.text import find_name

_STATISTICS = re.compile(rf"(value|agreement) ({NUMBER_PATTERN}), support (\d{{1,15}})")
_CONSTRAINT_WEIGHTS = {"PIN": np.inf, "NEVER": -np.inf}
ACTION_TOLERANCE = 1e-5  # Relative. A continuous action is printed with 6 significant digits.


class _Assignment(NamedTuple):
    """The action that a line gives to one branch, as fields of a BoxRule."""

    branch: int
    encoded_action: float
    fallbacks: tuple[int, ...]
    formula: Formula | None


class RuleParser:
    """Parses rules for the columns of a state, and one set of actions."""

    def __init__(self, features: Sequence[Column], actions: ActionEncoder) -> None:
        self._feature_count, self._actions = len(features), actions
        self._resolver = FeatureResolver(features, actions.columns)
        self._conditions = ConditionParser(features, self._resolver)

    def parse_line(self, line: str, line_number: int) -> list[Constraint]:
        """Return the rows of line: for each alternative box, one for each branch that it assigns.

        A plain rule has weight 0. If it assigns several branches, its ids grow with line_number.
        """
        tokens, boxes = TokenStream(line), [Box()]
        keyword = tokens.expect_token("IF", "OTHERWISE", "PIN", "NEVER")
        weight = _CONSTRAINT_WEIGHTS.get(keyword, 0.0)
        if keyword == "PIN":
            keyword = tokens.expect_token("IF", "OTHERWISE")
        if keyword == "IF":
            boxes = self._conditions.parse_conditions(tokens)
            tokens.expect_token("THEN", "AND")  # AND is listed for the error message only.
        assignments = self._parse_assignments(tokens)
        if weight and any(assignment.fallbacks for assignment in assignments):
            raise ValueError(
                "ELSE has no effect in a PIN or NEVER line. Remove it, and list the fallbacks in "
                "a plain rule or in further PIN lines."
            )
        if keyword == "NEVER":
            for assignment in assignments:
                if self._actions.continuous[assignment.branch]:
                    name = self._actions.columns[assignment.branch].name
                    raise ValueError(
                        f"{name} is continuous and cannot be banned. PIN a value instead."
                    )
            if tokens.accept_token("IF"):
                boxes = self._conditions.parse_conditions(tokens)
        tokens.expect_end()
        value, support, is_agreement = _parse_statistics(tokens.comment)
        rows = []
        for index, box in enumerate(boxes):
            # The supports of a line's alternatives are summed when it is printed.
            template = self._create_template(box, value, 0 if index else support)
            template = template._replace(is_agreement=is_agreement)
            if len(assignments) > 1 and not weight:
                template = template._replace(rule_id=line_number * MAX_ALTERNATIVES + index)
            rows += [template._replace(**assignment._asdict()) for assignment in assignments]
        if keyword == "NEVER":  # Each ban has its own line, so its rows must be consecutive.
            branches = [assignment.branch for assignment in assignments]
            rows.sort(key=lambda row: branches.index(row.branch))
        return [Constraint(row, weight) for row in rows]

    def parse_premise(self, tokens: TokenStream) -> list[BoxRule]:
        """Parse an optional `IF conditions`. Return a rule without an action for each box."""
        boxes = self._conditions.parse_conditions(tokens) if tokens.accept_token("IF") else [Box()]
        return [self._create_template(box, 0, 0) for box in boxes]

    def parse_constant(self, tokens: TokenStream, branch: int) -> float:
        """Parse a valid value of branch, and return it in the environment's units."""
        value = parse_value(tokens, self._actions.columns[branch], "action")
        self._encode_constant(branch, value)
        return value

    def _create_template(self, box: Box, value: float, support: int) -> BoxRule:
        upper = np.full(self._feature_count, np.inf, np.float32)
        lower, conditions = -upper, []
        for terms, (low, high) in sorted(box.items()):
            if (index := get_single_feature(terms)) is None:
                conditions.append(LinearCondition(terms, np.float32(low), np.float32(high)))
            else:
                lower[index], upper[index] = low, high
        return BoxRule(lower, upper, 0, 0, value, support, linear_conditions=tuple(conditions))

    def _parse_assignments(self, tokens: TokenStream) -> list[_Assignment]:
        assignments: dict[int, _Assignment] = {}
        while not assignments or tokens.accept_token("AND"):
            assignment = self._parse_assignment(tokens)
            if assignment.branch in assignments:
                name = self._actions.columns[assignment.branch].name
                raise ValueError(f"{name} is assigned twice. Write one line for each value.")
            assignments[assignment.branch] = assignment
        return list(assignments.values())

    def _parse_assignment(self, tokens: TokenStream) -> _Assignment:
        columns, branch = self._actions.columns, 0
        if len(columns) > 1 or tokens.peek_token(1) == "=":
            branch = find_name(tokens.read_name(), (column.name for column in columns), "action")
            tokens.expect_token("=")
        formula = None
        if self._actions.continuous[branch]:
            encoded_action, formula = self._parse_continuous_action(tokens, branch)
        else:
            encoded_action = self._parse_discrete_action(tokens, branch)
        fallbacks: list[int] = []
        while tokens.accept_token("," if fallbacks else "ELSE"):
            value = parse_value(tokens, columns[branch], "action")
            fallbacks.append(round(self._encode_constant(branch, value)))
        return _Assignment(branch, encoded_action, tuple(fallbacks), formula)

    def _parse_continuous_action(
        self, tokens: TokenStream, branch: int
    ) -> tuple[float, Formula | None]:
        """Parse a number or a formula. The typical value of a formula is its clipped intercept."""
        terms, constant, _ = self._conditions.parse_sum(tokens, allow_constant=True)
        if not terms:
            return self._encode_constant(branch, constant), None
        self._conditions.reject_categories(terms, "a formula")
        if not abs(constant) < MAX_FLOAT32:
            raise ValueError(f"The constant {constant:g} is outside the float32 range.")
        formula = Formula(terms, float(np.float32(constant)))
        return self._actions.encode_value(branch, formula.intercept), formula

    def _parse_discrete_action(self, tokens: TokenStream, branch: int) -> float:
        column, is_feature = self._actions.columns[branch], self._resolver.is_at_feature(tokens)
        try:
            value = parse_value(tokens, column, "action")
        except ValueError:
            if not (is_feature or tokens.is_at_sign()):
                raise
        else:
            if not (tokens.is_at_sign() or tokens.peek_token() == "*"):
                return self._encode_constant(branch, value)
        raise ValueError(
            f"{column.name} is discrete and cannot have a formula. Write one rule for each value."
        )

    def _encode_constant(self, branch: int, value: float) -> float:
        """Validate a value of branch, and return it as an encoded action."""
        column = self._actions.columns[branch]
        if column.is_discrete:
            is_valid = column.low <= value <= column.high and float(value).is_integer()
        else:
            tolerance = ACTION_TOLERANCE * max(abs(column.low), abs(column.high))
            is_valid = column.low - tolerance <= value <= column.high + tolerance
        if not is_valid:
            kind = "an integer" if column.is_discrete else "a number"
            raise ValueError(
                f"{column.name} is {value:g}; expected {kind} from {column.low:g} to "
                f"{column.high:g}."
            )
        return self._actions.encode_value(branch, value)


def remove_statistics(comment: str) -> str:
    """Return the part of a rule's comment that a designer wrote, or ""."""
    parts = _STATISTICS.split(comment, maxsplit=1)
    if len(parts) == 1:
        return comment.rstrip()
    text = " ".join(filter(None, (part.strip("#,; \t") for part in (parts[0], parts[-1]))))
    return text and f"# {text}"


def _parse_statistics(comment: str) -> tuple[float, int, bool]:
    """Return the value and support in a rule's comment, or zeros, and if that is an agreement."""
    if not (match := _STATISTICS.search(comment)):
        return 0.0, 0, False
    value = min(max(float(match[2]), -MAX_FLOAT32), MAX_FLOAT32)
    return value, int(match[3]), match[1] == "agreement"
