"""Formats numeric rules as IF-THEN text, with the environment's names and units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tiercel.array_types import Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.naming import format_feature, format_name, format_value
from tiercel.encoding.spaces import Column
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.constraints import Constraint
from tiercel.policy.rule_lines import RuleLine
from tiercel.rules.condition_formatter import format_conditions, format_sum

RuleKind = Literal["learned", "pin", "ban"]


class Assignment(NamedTuple):
    """The action and the fallbacks that a rule gives to one branch."""

    action: str
    fallbacks: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.action} ELSE {', '.join(self.fallbacks)}" if self.fallbacks else self.action


@dataclass(frozen=True)
class Rule:
    """One rule. `str(rule)` is its line of text.

    Attributes:
        conditions: All must be true for the rule to match. Examples are "SeeAnyEnemy",
            "health <= 30" and "angle + 0.5 * spin > 0".
        action: The action that the rule selects, or for a ban, excludes. Examples are "Flee" and
            "move = Left AND aim = 0.3 * x".
        value: The statistic that measure names.
        support: The number of demonstrations or steps from which the rule was learned.
        fallbacks: The actions to try in order if action is masked. A learned rule lists them only
            if its action was masked in training.
        kind: A pin takes precedence over all learned rules, and a ban masks its action.
        assignments: One entry for each branch if the rule sets several. fallbacks is then empty.
        measure: "agreement" with the demonstrations, or "value": the expected return.
    """

    conditions: tuple[str, ...]
    action: str
    value: float = 0.0
    support: int = 0
    fallbacks: tuple[str, ...] = ()
    kind: RuleKind = "learned"
    assignments: tuple[Assignment, ...] = ()
    measure: Literal["value", "agreement"] = "value"

    @property
    def statement(self) -> str:
        """The rule's line without the value and support."""
        premise = f"IF {' AND '.join(self.conditions)}" if self.conditions else ""
        if self.kind == "ban":
            return f"NEVER {self.action} {premise}".rstrip()
        assignments = self.assignments or [Assignment(self.action, self.fallbacks)]
        consequent = " AND ".join(map(str, assignments))
        statement = f"{premise} THEN {consequent}" if premise else f"OTHERWISE {consequent}"
        return f"PIN {statement}" if self.kind == "pin" else statement

    def __str__(self) -> str:
        if self.kind != "learned" or not (self.value or self.support):
            return self.statement
        return f"{self.statement}  # {self.measure} {self.value:.3g}, support {self.support}"


class Explanation(list[Rule]):
    """The rules that selected an action on some branch. It is empty if no rule applied.

    Attributes:
        action: The selected action as text.
        bans: The bans that masked an action.
        runners_up: The next matching rules that select a different action.
        indices: The index in `Agent.rules()` of each of its rules, and then of each ban.
    """

    def __init__(
        self,
        rules: list[Rule],
        action: str,
        bans: list[Rule],
        runners_up: list[Rule],
        indices: list[int],
    ) -> None:
        super().__init__(rules)
        self.indices = indices
        self.action, self.bans, self.runners_up = action, bans, runners_up

    def __str__(self) -> str:
        sections = {"Because": self, "Banned": self.bans, "Runner-up": self.runners_up}
        lines = [f"{title}: {rule}" for title, rules in sections.items() for rule in rules]
        return "\n".join([self.action, *lines])


def format_rule(rule: BoxRule, features: Sequence[Column], actions: ActionEncoder) -> Rule:
    """Return one row as text. features are the columns of a state."""
    return format_line(RuleLine(rule, [rule], [rule]), features, actions)


def format_rule_key(row: Constraint, features: Sequence[Column], actions: ActionEncoder) -> str:
    """Return a text that identifies a row, apart from its fallbacks and statistics."""
    encoded_action = float(np.float32(row.rule.encoded_action))
    rule = row.rule._replace(fallbacks=(), encoded_action=encoded_action)
    return format_line(RuleLine(rule, [rule], [rule], row.weight), features, actions).statement


def format_line(line: RuleLine, features: Sequence[Column], actions: ActionEncoder) -> Rule:
    """Return line as text. It is a pin if its weight is positive, and a ban if it is negative."""
    kind: RuleKind = "learned"
    if line.weight:
        kind = "ban" if line.weight < 0 else "pin"
    assignments = tuple(format_assignment(row, features, actions) for row in line.assignments)
    action = " AND ".join(assignment.action for assignment in assignments)
    conditions = format_conditions(line.rule, features, line.label_sets)
    rule = Rule(conditions, action, line.rule.value, line.rule.support, kind=kind)
    if line.rule.is_agreement:
        rule = replace(rule, measure="agreement")
    if len(assignments) == 1:
        return replace(rule, fallbacks=assignments[0].fallbacks)
    return replace(rule, assignments=assignments)


def format_branch_action(actions: ActionEncoder, branch: int, encoded_action: float) -> str:
    """Return `name = value`, or only the label if the space is a single labeled branch."""
    column = actions.columns[branch]
    number = actions.decode_value(branch, encoded_action)
    # In an asymmetric range, the float32 that encodes 0 decodes to a number such as 6e-09.
    encoded_zero = np.float32(actions.encode_value(branch, 0))
    is_zero = column.low < 0 < column.high and np.float32(encoded_action) == encoded_zero
    value = format_value(column, 0 if is_zero else number)
    if len(actions.columns) == 1 and column.labels:
        return value
    return f"{format_name(column.name)} = {value}"


def format_action(actions: ActionEncoder, encoded_action: Floats) -> str:
    return " AND ".join(
        format_branch_action(actions, branch, value)
        for branch, value in enumerate(encoded_action.tolist())
    )


def format_assignment(
    rule: BoxRule, features: Sequence[Column], actions: ActionEncoder
) -> Assignment:
    column = actions.columns[rule.branch]
    fallbacks = tuple(
        format_value(column, actions.decode_value(rule.branch, action_index))
        for action_index in rule.fallbacks
    )
    if rule.formula:
        names = {index: format_feature(features[index]) for index, _ in rule.formula.terms}
        expression = format_sum(rule.formula.terms, names, rule.formula.intercept)
        return Assignment(f"{format_name(column.name)} = {expression}", fallbacks)
    return Assignment(format_branch_action(actions, rule.branch, rule.encoded_action), fallbacks)
