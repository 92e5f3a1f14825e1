"""Converts between a rule list and the rules of a local search."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.condition_search import Samples
from tiercel.induction.local_search import SearchRule
from tiercel.policy.box_rule import BoxRule, Formula, LinearCondition, LinearTerms
from tiercel.policy.rule_list import RuleList, RuleTable

_MAX_VALUE = 1e38


class RuleTableBuilder:
    """Collects the rules of searches on the same samples.

    Args:
        action_masks: (sample_count, mask_size).
        values: For each of the first samples, its value at a loss of 0. Later samples count
            toward neither a rule's value nor its support.
    """

    def __init__(
        self, samples: Samples, action_masks: Bools, values: Doubles, actions: ActionEncoder
    ) -> None:
        self._sample_count, self._feature_count = samples.states.shape
        self._action_masks, self._values, self._actions = action_masks, values, actions
        self._rows: list[tuple[BoxRule, bool]] = []  # With RuleTable.has_fallbacks.

    def add_rules(self, rules: Sequence[SearchRule], branches: Sequence[int]) -> Generator[None]:
        """Add the rules that decide a sample. The last of these loses its conditions."""
        is_undecided = np.ones(self._sample_count, bool)
        for rule in rules:
            yield
            if not (is_decided := rule.select_matches(is_undecided)).any():
                continue
            is_undecided = is_undecided & ~is_decided
            if not is_undecided.any():
                rule = rule._replace(conditions=())
            decided = np.flatnonzero(is_decided[: len(self._values)])
            value = (self._values[decided] - rule.losses[decided]).sum() / max(len(decided), 1)
            lower, upper, linear_conditions = _merge_conditions(rule, self._feature_count)
            template = BoxRule(
                lower,
                upper,
                branch=0,
                encoded_action=0,
                value=float(np.clip(value, -_MAX_VALUE, _MAX_VALUE)),
                support=len(decided),
                linear_conditions=linear_conditions,
                rule_id=len(self._rows) if len(branches) > 1 else None,
            )
            for branch, action in zip(branches, rule.actions, strict=True):
                self._add_row(template._replace(branch=branch), action.value, decided)

    def build_table(self) -> RuleTable:
        rules, has_fallbacks = zip(*sorted(self._rows, key=lambda row: row[0].branch), strict=True)
        table = RuleList.from_box_rules(rules, self._actions).table
        return table._replace(has_fallbacks=np.array(has_fallbacks))

    def _add_row(self, rule: BoxRule, action: Formula | Ints, decided: Ints) -> None:
        if isinstance(action, Formula):
            encoded_action = self._actions.encode_value(rule.branch, action.intercept)
            formula = action if action.terms else None
            self._rows.append(
                (rule._replace(encoded_action=encoded_action, formula=formula), False)
            )
            return
        start, stop = self._actions.offsets[rule.branch : rule.branch + 2]
        is_allowed = self._action_masks[decided, start:stop]
        # THEN names the first action that is ever played.
        first = int(is_allowed[:, action].any(axis=0).argmax())
        played, *fallbacks = np.roll(action, -first).tolist()
        rule = rule._replace(encoded_action=float(played), fallbacks=tuple(fallbacks))
        self._rows.append((rule, not is_allowed[:, played].all()))


def read_search_rules(
    start: RuleList | None,
    branches: list[int],
    samples: Samples,
    models: Sequence[Any],
    actions: ActionEncoder,
) -> Generator[None, None, list[SearchRule]]:
    """Return start's rules for branches, or none if the branches have different conditions.

    A rule with a labeled feature in a weighted sum is omitted.
    """
    if not start:
        return []
    yield
    lists = [
        [(index, rule) for index, rule in enumerate(start.box_rules) if rule.branch == branch]
        for branch in branches
    ]
    conditions = [[_list_conditions(rule) for _, rule in rows] for rows in lists]
    if any(others != conditions[0] for others in conditions):
        return []
    rules = []
    for bounds, *rows in zip(conditions[0], *lists, strict=True):
        yield
        sums = [terms for terms, _, _ in bounds if not _is_single_feature(terms)]
        if any(samples.is_labeled[feature] for terms in sums for feature, _ in terms):
            continue
        values = [
            rule.formula or Formula((), actions.decode_value(rule.branch, rule.encoded_action))
            if actions.continuous[rule.branch]
            else np.array(start.rank_actions(index))
            for index, rule in rows
        ]
        rule_actions = (
            model.create_action(value) for model, value in zip(models, values, strict=True)
        )
        rules.append(SearchRule(tuple(map(samples.create_condition, bounds)), tuple(rule_actions)))
    return rules


def _is_single_feature(terms: LinearTerms) -> bool:
    return len(terms) == 1 and terms[0][1] == 1


def _list_conditions(rule: BoxRule) -> list[LinearCondition]:
    """Return rule's conditions. Each is an equality or has one bound."""
    features = np.flatnonzero(np.isfinite(rule.lower) | np.isfinite(rule.upper)).tolist()
    intervals = [LinearCondition(((f, 1.0),), rule.lower[f], rule.upper[f]) for f in features]
    conditions: list[LinearCondition] = []
    infinity = np.float32(np.inf)
    for interval in (*intervals, *rule.linear_conditions):
        if -infinity < interval.lower < interval.upper < infinity:
            conditions += interval._replace(lower=-infinity), interval._replace(upper=infinity)
        else:
            conditions.append(interval)
    return conditions


def _merge_conditions(
    rule: SearchRule, feature_count: int
) -> tuple[Floats, Floats, tuple[LinearCondition, ...]]:
    """Invert `_list_conditions`: return lower, upper and linear_conditions."""
    merged: dict[LinearTerms, LinearCondition] = {}
    for (terms, low, high), _, _ in rule.conditions:
        _, old_low, old_high = merged.get(terms, (terms, low, high))
        merged[terms] = LinearCondition(terms, max(low, old_low), min(high, old_high))
    upper = np.full(feature_count, np.inf, np.float32)
    lower, linear_conditions = -upper, []
    for terms, condition in sorted(merged.items()):
        if _is_single_feature(terms):
            lower[terms[0][0]], upper[terms[0][0]] = condition.lower, condition.upper
        else:
            linear_conditions.append(condition)
    return lower, upper, tuple(linear_conditions)
