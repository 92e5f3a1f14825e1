"""Rewrites rules for a space whose features, actions or labels are in another order."""

import itertools
import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.alignment import Alignment
from tiercel.encoding.states import get_declared_column
from tiercel.policy.box_rule import BoxRule, Formula, LinearCondition, LinearTerms
from tiercel.policy.constraints import Constraint, group_constraints
from tiercel.policy.feature_conditions import (
    Bounds,
    FeatureCondition,
    build_bounds,
    list_bounded_features,
    list_values,
    read_condition,
)
from tiercel.policy.rule_list import RuleList

_MAX_EXPANSION = 1024  # The rules that one rule may become.


class RuleRemapper:
    """Converts rules from the source spaces of two alignments to their target spaces."""

    def __init__(self, features: Alignment, actions: Alignment) -> None:
        self._features, self._actions = features, actions
        actions.get_source_indices()  # Every target branch needs rules.
        self._source_actions = ActionEncoder(actions.source.space)
        self._target_actions = ActionEncoder(actions.target.space)

    def convert_rule_list(self, rule_list: RuleList) -> RuleList:
        """Return a list that selects the same actions, also under masks."""
        rules: list[BoxRule] = []
        is_printed = []
        id_keys: dict[int, tuple[int, int]] = {}  # For an index in rules: (rule_id, part index).
        for index, rule in enumerate(rule_list.box_rules):
            has_fallbacks = bool(rule.fallbacks)
            if not self._source_actions.continuous[rule.branch]:
                rule = rule._replace(fallbacks=tuple(rule_list.rank_actions(index)[1:]))
            parts = self._convert_rule(rule)
            if rule.rule_id is not None:
                id_keys |= {len(rules) + part: (rule.rule_id, part) for part in range(len(parts))}
            rules += parts
            is_printed += [has_fallbacks] * len(parts)
        new_ids = {key: rule_id for rule_id, key in enumerate(sorted(set(id_keys.values())))}
        for index, key in id_keys.items():
            rules[index] = rules[index]._replace(rule_id=new_ids[key])
        table = RuleList.from_box_rules(rules, self._target_actions).table
        order = np.argsort([rule.branch for rule in rules], kind="stable")
        table = table._replace(has_fallbacks=np.array(is_printed)[order])
        return RuleList([table], self._target_actions)

    def _convert_rule(self, rule: BoxRule) -> list[BoxRule]:
        """Return rules that together match the same states and select the same action.

        There are several if a range of labels is not contiguous in the target, and none if the
        rule needs a feature to be missing that never is in the target.
        """
        summed = {index for terms, _, _ in rule.linear_conditions for index, _ in terms}
        indices = {*list_bounded_features(rule, self._features.source.columns), *summed}
        alternatives = [self._convert_bounds(rule, index) for index in sorted(indices)]
        if math.prod(map(len, alternatives)) > _MAX_EXPANSION:
            raise ValueError(f"A rule over ranges of labels would become over {_MAX_EXPANSION}.")
        formula = self._convert_formula(rule.branch, rule.formula) if rule.formula else None
        fallbacks = []
        for fallback in rule.fallbacks:
            with suppress(ValueError):  # The target cannot play it in any case.
                fallbacks.append(round(self._convert_action(rule.branch, fallback)))
        template = rule._replace(
            branch=self._actions.get_target_index(rule.branch),
            encoded_action=self._convert_action(rule.branch, rule.encoded_action),
            fallbacks=tuple(fallbacks),
            linear_conditions=tuple(sorted(map(self._convert_condition, rule.linear_conditions))),
            formula=formula,
        )
        rules = []
        for combination in itertools.product(*alternatives):
            upper = np.full(self._features.target.width, np.inf, np.float32)
            lower = -upper
            for bounds in combination:
                for index, (low, high) in bounds.items():
                    lower[index], upper[index] = low, high
            rules.append(template._replace(lower=lower, upper=upper))
        return rules

    def convert_constraints(self, constraints: Iterable[Constraint]) -> list[Constraint]:
        converted: list[Constraint] = []
        for group in group_constraints(constraints):
            # The rows of a line stay consecutive, so that they are still printed as one.
            weights = [constraint.weight for constraint in group]
            for parts in zip(*(self._convert_rule(rule) for rule, _ in group), strict=True):
                converted += map(Constraint, parts, weights, strict=True)
        for constraint in converted:
            if constraint.is_ban and self._target_actions.continuous[constraint.rule.branch]:
                name = self._target_actions.columns[constraint.rule.branch].name
                raise ValueError(f"A ban names {name}, which is continuous in the environment.")
        return converted

    def _convert_bounds(self, rule: BoxRule, index: int) -> list[Bounds]:
        """Return the alternative target bounds for rule's condition on one feature."""
        features = self._features
        _, intervals, allows_missing = read_condition(rule, features.source.columns, index)
        column = get_declared_column(features.source.columns[index])
        if column.labels:
            values = (features.convert_value(index, one) for one in list_values(intervals, column))
            intervals = [(value, value) for value in values]
        condition = FeatureCondition(features.get_target_index(index), intervals, allows_missing)
        return build_bounds(condition, features.target.columns)

    def _convert_condition(self, condition: LinearCondition) -> LinearCondition:
        for index, _ in condition.terms:
            column = self._features.source.columns[index]
            values = range(len(column.labels))
            if any(self._features.convert_value(index, value) != value for value in values):
                raise ValueError(f"A linear condition uses {column.name}, whose labels differ.")
        return condition._replace(terms=self._convert_terms(condition.terms))

    def _convert_formula(self, branch: int, formula: Formula) -> Formula:
        action = self._target_actions.columns[self._actions.get_target_index(branch)]
        if action.is_discrete:
            raise ValueError(f"A formula sets {action.name}, which is discrete in the environment.")
        terms = self._convert_terms(formula.terms)
        for index, _ in terms:
            if (column := self._features.target.columns[index]).labels:
                raise ValueError(
                    f"A formula uses {column.name}, which has labels in the environment."
                )
        return formula._replace(terms=terms)

    def _convert_terms(self, terms: LinearTerms) -> LinearTerms:
        get_target_index = self._features.get_target_index
        converted = tuple(sorted((get_target_index(index), weight) for index, weight in terms))
        for index, _ in converted:
            if (column := self._features.target.columns[index]).has_missing_category:
                raise ValueError(
                    f"A sum uses {column.name}, which is discrete and optional in the environment."
                )
        return converted

    def _convert_action(self, branch: int, encoded_action: float) -> float:
        value = self._source_actions.decode_played_value(branch, encoded_action)
        value = self._actions.convert_value(branch, value)
        target_branch = self._actions.get_target_index(branch)
        column = self._target_actions.columns[target_branch]
        is_clipped = self._source_actions.continuous[branch] and not column.is_discrete
        is_in_range = is_clipped or column.low <= value <= column.high
        if not is_in_range or (column.is_discrete and value % 1):
            kind = "an integer" if column.is_discrete else "a number"
            raise ValueError(
                f"A rule sets {column.name} = {value:g}; the environment expects {kind} from "
                f"{column.low:g} to {column.high:g}."
            )
        return self._target_actions.encode_value(target_branch, value)
