"""The regions in which two rule lists on the same spaces select different actions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiercel.array_types import Bools, Floats, Ints
from tiercel.policy.box_rule import Formula
from tiercel.policy.rule_list import RuleList
from tiercel.rules.condition_formatter import format_conditions
from tiercel.rules.examples import Example, create_example, list_assumptions
from tiercel.rules.formatter import format_assignment
from tiercel.rules.parser import ACTION_TOLERANCE
from tiercel.rules.solver.decision_list import (
    Case,
    build_decision_list,
    create_expression,
    find_deciding_cases,
)
from tiercel.rules.solver.regions import Region, contains_region, intersect_regions
from tiercel.rules.solver.search import Solver, UndecidedError, Witness, WorkLimitError
from tiercel.rules.solver.state_space import MAX_ENCODED_ACTION, Expression, StateSpace
from tiercel.training.step_encoder import StepEncoder

Side = tuple[StepEncoder, RuleList]  # One agent's constraints, and its rules.


class Change:
    """The states that meet all conditions, and not all conditions of any exception.

    The changes of one branch are disjoint.

    Attributes:
        branch: The index of the action branch.
        count: How many of the remembered states it has, in which the actions differ.
    """

    def __init__(
        self, branch: _BranchDiff, indices: tuple[int, int], count: int, found: Witness | Floats
    ) -> None:
        self.branch, self.count = branch.index, count
        self._branch, self._indices, self._found = branch, indices, found

    @property
    def old_action(self) -> str:
        return self._branch.format_action(self._branch.old_cases[self._indices[0]])

    @property
    def new_action(self) -> str:
        return self._branch.format_action(self._branch.new_cases[self._indices[1]])

    @property
    def conditions(self) -> tuple[str, ...]:
        return self._description[0]

    @property
    def exceptions(self) -> list[tuple[str, ...]]:
        return self._description[1:]

    @property
    def statement(self) -> str:
        """The conditions and the new action, as a rule."""
        premise = f"IF {' AND '.join(self.conditions)} THEN" if self.conditions else "OTHERWISE"
        return f"{premise} {self.new_action}"

    @cached_property
    def example(self) -> Example:
        """A state in which the actions differ: a remembered one, if there is any."""
        solver, found = self._branch.solver, self._found
        state = solver.simplify_state(found) if isinstance(found, Witness) else found
        return create_example(solver.space.encoder, state)

    @cached_property
    def _description(self) -> list[tuple[str, ...]]:
        return self._branch.describe_pair(*self._indices)


@dataclass(frozen=True)
class Diff:
    """The changes, most frequent first. It is false only if the agents are proved to act alike.

    Attributes:
        state_count: The remembered states in which changes were counted.
        undecided: Why there may be more changes, or "".
        range_changes: A sentence for each continuous action whose bounds differ.
    """

    changes: Sequence[Change]
    state_count: int
    undecided: str
    assumptions: Sequence[str]
    range_changes: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.changes or self.undecided or self.range_changes)

    def __str__(self) -> str:
        return self.format_text()

    def format_text(self, max_changes: int | None = None) -> str:
        lines = [f"# {sentence}" for sentence in self.range_changes]
        for change in self.changes[:max_changes]:
            comment = f"# was {change.old_action}"
            if self.state_count:
                comment += f", in {change.count:,} of {self.state_count:,} remembered states"
            lines.append(f"{change.statement}  {comment}")
            lines += [f"    UNLESS {' AND '.join(exception)}" for exception in change.exceptions]
        if omitted_count := len(self.changes) - len(self.changes[:max_changes]):
            lines.append(f"# and {omitted_count:,} more")
        if self.undecided:
            lines.append(f"# The rest is undecided: {self.undecided}.")
        return "\n".join(lines)


def compare_rule_lists(
    old: Side, new: Side, states: Floats, effort: float, is_complete: bool = True
) -> Diff:
    """Return the changes, counted in states. Unless is_complete, only those that occur there."""
    space = StateSpace(new[0].states, is_bounded=is_complete)
    solver, changes, undecided = Solver(space, effort), [], ""
    states = states[space.contains_states(states)]
    branches = []
    try:
        for index in range(len(new[0].actions.columns)):
            branches.append(_BranchDiff(solver, old, new, index))
            changes += branches[-1].count_changes(states)
        for branch in branches if is_complete else ():
            for change in branch.search_changes():
                changes.append(change)  # An error keeps the earlier ones.
            undecided = undecided or branch.undecided
    except UndecidedError as error:
        undecided = str(error)
    changes.sort(key=lambda change: -change.count)
    return Diff(changes, len(states), undecided, list_assumptions(new[0], solver.assumes_magnitude))


class _BranchDiff:
    """Compares each case of one decision list with each case of the other."""

    def __init__(self, solver: Solver, old: Side, new: Side, index: int) -> None:
        self.solver, self.index, self.undecided = solver, index, ""
        self._space, self._actions = solver.space, new[0].actions
        self._column = column = self._actions.columns[index]
        self._tolerance = 0.0  # In the environment's units.
        if not column.is_discrete:
            self._tolerance = ACTION_TOLERANCE * (column.high - column.low)
        self.old_cases = build_decision_list(self._space, *old, index)
        self.new_cases = build_decision_list(self._space, *new, index)
        self._counted_pairs: set[tuple[int, int]] = set()

    def count_changes(self, states: Floats) -> list[Change]:
        """Return the changes that occur in states."""
        old_indices = find_deciding_cases(self._space, self.old_cases, states).tolist()
        new_indices = find_deciding_cases(self._space, self.new_cases, states).tolist()
        rows_by_pair: dict[tuple[int, int], list[int]] = {}
        for row, pair in enumerate(zip(old_indices, new_indices, strict=True)):
            rows_by_pair.setdefault(pair, []).append(row)
        changes = []
        for pair, rows in rows_by_pair.items():
            old, new = self.old_cases[pair[0]], self.new_cases[pair[1]]
            if self._are_equal(old, new):
                continue
            if old.formula or new.formula:
                rows = np.compress(self._compare_formulas(old, new, states[rows]), rows).tolist()
            if rows:
                self._counted_pairs.add(pair)
                changes.append(Change(self, pair, len(rows), states[rows[0]]))
        return changes

    def search_changes(self) -> Iterator[Change]:
        """Yield the changes that `count_changes` did not return."""
        solver = self.solver
        old_ids = solver.add_blockers(case.region for case in self.old_cases)
        new_ids = solver.add_blockers(case.region for case in self.new_cases)
        open_cases = dict(enumerate(self.new_cases))  # No old case so far contains them.
        for old_index, old in enumerate(self.old_cases):
            solver.spend_work(len(open_cases))
            for new_index, new in list(open_cases.items()):
                if (region := intersect_regions(old.region, new.region)) is None:
                    continue
                pair = old_index, new_index
                if not (self._are_equal(old, new) or pair in self._counted_pairs):
                    blockers = [old_ids[:old_index], new_ids[:new_index]]
                    try:
                        if (found := self._find_difference(old, new, region, blockers)) is not None:
                            yield Change(self, pair, 0, found)
                    except WorkLimitError:
                        raise
                    except UndecidedError as error:
                        self.undecided = str(error)
                if contains_region(old.region, new.region):
                    del open_cases[new_index]
                if contains_region(new.region, old.region):
                    break

    def format_action(self, case: Case) -> str:
        rule = case.create_rule(self._space, self.index)
        return format_assignment(rule, self._space.columns, self._actions).action

    def describe_pair(self, old_index: int, new_index: int) -> list[tuple[str, ...]]:
        """Return the conditions under which both cases decide, and then their exceptions."""
        old, new = self.old_cases[old_index], self.new_cases[new_index]
        earlier = [*self.old_cases[:old_index], *self.new_cases[:new_index]]
        region, exceptions = self._space.subtract_regions(
            intersect_regions(old.region, new.region) or {}, [case.region for case in earlier]
        )
        rules = map(self._space.convert_region, [region, *exceptions])
        return [format_conditions(rule, self._space.columns, {}) for rule in rules]

    def _are_equal(self, old: Case, new: Case) -> bool:
        if old.formula or new.formula:
            return old.formula == new.formula
        if self._column.is_discrete:
            return old.encoded_action == new.encoded_action
        difference = self._get_formula(old).intercept - self._get_formula(new).intercept
        return abs(difference) <= self._tolerance

    def _find_difference(
        self, old: Case, new: Case, region: Region, blockers: list[Ints]
    ) -> Witness | Floats | None:
        """Return a state in region, and in no blocker, in which the two actions differ."""
        witness = self.solver.find_witness(region, *blockers)
        if not (witness and (old.formula or new.formula)):
            return witness
        if self._compare_formulas(old, new, witness.state[None])[0]:
            return witness.state
        agreeing = self.solver.add_blockers(self._list_agreeing_regions(old, new))
        return self.solver.find_witness(region, *blockers, agreeing)

    def _compare_formulas(self, old: Case, new: Case, states: Floats) -> Bools:
        """Return in which states the continuous actions differ by more than the tolerance."""
        values = []
        for terms, intercept in map(self._get_formula, (old, new)):
            totals = np.full(len(states), intercept)
            for feature, weight in terms:
                totals += np.float64(weight) * states[:, feature]
            values.append(np.minimum(np.maximum(totals, self._column.low), self._column.high))
        is_different: Bools = np.abs(values[0] - values[1]) > self._tolerance
        return is_different

    def _get_formula(self, case: Case) -> Formula:
        return case.formula or Formula(
            (), self._actions.decode_value(self.index, case.encoded_action)
        )

    def _list_agreeing_regions(self, old: Case, new: Case) -> list[Region]:
        """Return where two formulas are within the tolerance, or are clipped to the same bound."""
        space, formulas = self._space, (self._get_formula(old), self._get_formula(new))
        weights = dict(formulas[0].terms)
        for feature, weight in formulas[1].terms:
            weights[feature] = weights.get(feature, 0) - weight
        difference = Expression(
            tuple(sorted(term for term in weights.items() if term[1])),
            formulas[0].intercept - formulas[1].intercept,
            (-2 * self._tolerance, 2 * self._tolerance),
        )
        columns = [space.add_expression(create_expression(one, self._column)) for one in formulas]
        step = MAX_ENCODED_ACTION * ACTION_TOLERANCE
        near_low, near_high = np.array([step, MAX_ENCODED_ACTION - step], np.float32).tolist()
        middle_half = MAX_ENCODED_ACTION * 0.25, MAX_ENCODED_ACTION * 0.75
        regions = (
            space.create_region({space.add_expression(difference): middle_half}),
            space.create_region(dict.fromkeys(columns, (0, near_low))),
            space.create_region(dict.fromkeys(columns, (near_high, MAX_ENCODED_ACTION))),
        )
        return [region for region in regions if region is not None]
