"""Merges one branch's rules, constraints and observed mask into a single first-match list."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Floats, Ints
from tiercel.encoding.spaces import Column
from tiercel.policy.box_rule import BoxRule, Formula
from tiercel.policy.rule_list import RuleList
from tiercel.rules.solver.regions import Region, contains_region, intersect_regions
from tiercel.rules.solver.search import UndecidedError
from tiercel.rules.solver.state_space import Expression, StateSpace
from tiercel.training.step_encoder import StepEncoder

MAX_ADDED_CASES = 20_000  # Beyond one for each rule.
_MAX_OVERLAP = 200  # Constraints that match together. Each is a level of recursion.


class Case(NamedTuple):
    """The action in the states of region that no earlier case contains."""

    region: Region
    encoded_action: float
    formula: Formula | None

    def create_rule(self, space: StateSpace, branch: int) -> BoxRule:
        rule = space.convert_region(self.region)
        return rule._replace(
            branch=branch, encoded_action=self.encoded_action, formula=self.formula
        )


class _Restriction(NamedTuple):
    priority: int  # Lower values apply first.
    case: Case
    is_ban: bool

    @property
    def action_index(self) -> int:
        return round(self.case.encoded_action)


def build_decision_list(
    space: StateSpace, encoder: StepEncoder, rule_list: RuleList, branch: int
) -> list[Case]:
    """Return cases that select what `act` does without a mask. The last is unconditional."""
    builder, cases = _Builder(space, encoder, rule_list, branch), []
    for case in builder.list_cases():
        cases.append(case)
        if not case.region:
            break
        if len(cases) > rule_list.row_count + MAX_ADDED_CASES:
            raise UndecidedError(f"pins and bans add over {MAX_ADDED_CASES:,} cases to the rules")
    return cases


def find_deciding_cases(space: StateSpace, cases: Sequence[Case], states: Floats) -> Ints:
    """Return the index of the first case that contains each state."""
    indices = np.full(len(states), len(cases) - 1)
    for index, is_inside in enumerate(space.match_states([one.region for one in cases], states)):
        indices[is_inside & (indices > index)] = index
    return indices


def create_expression(formula: Formula, action: Column) -> Expression:
    return Expression(formula.terms, formula.intercept, (action.low, action.high))


class _Builder:
    def __init__(
        self, space: StateSpace, encoder: StepEncoder, rule_list: RuleList, branch: int
    ) -> None:
        self._space, self._rule_list = space, rule_list
        start, stop = encoder.actions.offsets[branch : branch + 2].tolist()
        self._action_count = stop - start
        self._mask_features = [-1] * self._action_count
        if encoder.mask_features is not None:
            self._mask_features = encoder.mask_features[start:stop].tolist()
        self._rules = {
            index: Case(region, rule.encoded_action, rule.formula)
            for index, rule in enumerate(rule_list.box_rules)
            if rule.branch == branch and (region := space.convert_rule(rule)) is not None
        }
        self._constraints = []
        for priority, (rule, weight) in enumerate(encoder.constraints.active):
            if rule.branch == branch and (region := space.convert_rule(rule)) is not None:
                case = Case(region, float(np.float32(rule.encoded_action)), rule.formula)
                self._constraints.append(_Restriction(priority, case, weight < 0))

    def list_cases(self) -> Iterator[Case]:
        """A mask in the observation acts as bans, unless it allows no action at all."""
        mask_bans, intervals = [], {}
        for action_index, feature in enumerate(self._mask_features):
            if feature < 0:
                continue
            column = self._space.encoder.observation_indices.start + feature
            if self._space.columns[column].has_missing_category:
                raise UndecidedError(
                    f"the mask flag {self._space.columns[column].name} is optional"
                )
            intervals[column] = -np.inf, 0.0
            if (region := self._space.create_region({column: intervals[column]})) is not None:
                case = Case(region, action_index, None)
                mask_bans.append(_Restriction(action_index - self._action_count, case, True))
        if len(mask_bans) == self._action_count:
            all_masked = self._space.create_region(intervals) or {}
            yield from self._expand_region(all_masked, [], self._constraints, None)
        yield from self._expand_region({}, [], [*mask_bans, *self._constraints], None)

    def _expand_region(
        self,
        region: Region,
        matched: list[_Restriction],
        unknown: list[_Restriction],
        rule_index: int | None,
    ) -> Iterator[Case]:
        """Yield cases that cover region, where matched match and any of unknown may.

        Only a pin, or a ban on the action that would be selected, can change that action.
        """
        if len(matched) > _MAX_OVERLAP:
            raise UndecidedError(f"over {_MAX_OVERLAP} pins and bans overlap")
        banned, pin = self._apply_restrictions(matched)
        case = pin.case if pin else None
        if not pin and rule_index is not None:
            case = self._rules[rule_index]
            if round(case.encoded_action) in banned:
                ranking = self._rule_list.rank_actions(rule_index)
                case = Case(region, next(one for one in ranking if one not in banned), None)
        for other in list(unknown):
            if pin and other.priority > pin.priority:
                break
            if other.is_ban and not (case and other.action_index == round(case.encoded_action)):
                continue
            unknown = [one for one in unknown if one is not other]
            if (part := intersect_regions(region, other.case.region)) is not None:
                yield from self._expand_region(part, [*matched, other], unknown, rule_index)
                if contains_region(part, region):
                    return
        if case:
            yield case._replace(region=region)
            return
        for index, rule in self._rules.items():
            if (part := intersect_regions(region, rule.region)) is not None:
                yield from self._expand_region(part, matched, unknown, index)
                if contains_region(part, region):
                    return

    def _apply_restrictions(
        self, matched: list[_Restriction]
    ) -> tuple[set[int], _Restriction | None]:
        """Return the banned action indices and the effective pin, as `ConstraintSet` finds them."""
        banned: set[int] = set()
        for restriction in sorted(matched, key=lambda one: one.priority):
            if restriction.action_index not in banned and len(banned) < self._action_count - 1:
                if not restriction.is_ban:
                    return banned, restriction
                banned.add(restriction.action_index)
        return banned, None
