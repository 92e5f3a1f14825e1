"""Finds the lines of a rule text that can never act, or that contradict each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Ints
from tiercel.encoding.states import StateEncoder
from tiercel.policy.constraints import Constraint
from tiercel.rules.program import ParsedLine
from tiercel.rules.solver.regions import Region, contains_region, intersect_regions
from tiercel.rules.solver.search import Solver, UndecidedError, WorkLimitError
from tiercel.rules.solver.state_space import StateSpace

_EFFORT = 0.5
_MAX_MINIMIZED_ROWS = 64  # Of the rows that cover a rule together.
_MAX_LISTED_LINES = 10


class RuleWarning(NamedTuple):
    line_number: int
    message: str

    def __str__(self) -> str:
        return f"Line {self.line_number}: {self.message}"


class _Row(NamedTuple):
    line_number: int
    constraint: Constraint
    region: Region
    blocker_id: int

    @property
    def action(self) -> object:
        rule = self.constraint.rule
        return rule.branch, rule.formula or rule.encoded_action


def check_lines(lines: Sequence[ParsedLine], encoder: StateEncoder) -> list[RuleWarning]:
    """Return warnings in the order of their lines. An undecided line has none."""
    checker, warnings = _Checker(encoder), []
    # In the order in which they apply: bans, pins, then plain rules.
    for line in sorted(lines, key=lambda line: (line.rows[0].weight == 0, line.rows[0].weight)):
        try:
            warnings += [RuleWarning(line.number, one) for one in checker.check_line(line)]
        except WorkLimitError:
            message = "The check for unreachable rules reached its work limit, and stopped here."
            warnings.append(RuleWarning(line.number, message))
            break
        except UndecidedError:
            continue
    return sorted(warnings)


class _Checker:
    def __init__(self, encoder: StateEncoder) -> None:
        self._solver = Solver(StateSpace(encoder), _EFFORT)
        self._bans: defaultdict[object, list[_Row]] = defaultdict(list)  # By action.
        # For each branch: the pins and rules so far that no ban can override.
        self._earlier: defaultdict[int, list[_Row]] = defaultdict(list)
        self._earlier_ids: defaultdict[int, Ints] = defaultdict(lambda: np.zeros(0, np.int64))

    def check_line(self, line: ParsedLine) -> Iterator[str]:
        solver, rows = self._solver, []
        for constraint in line.rows:
            if (region := solver.space.convert_rule(constraint.rule)) is not None:
                rows.append(_Row(line.number, constraint, region, solver.add_blockers([region])[0]))
        earlier_ids = self._earlier_ids.copy()
        for row in rows:
            branch = row.constraint.rule.branch
            if row.constraint.is_ban:
                self._bans[row.action].append(row)
            elif not (row.constraint.weight and self._bans[row.action]):
                self._earlier[branch].append(row)
                self._earlier_ids[branch] = np.append(self._earlier_ids[branch], row.blocker_id)
        if any(
            solver.find_witness(row.region, earlier_ids[row.constraint.rule.branch]) for row in rows
        ):
            yield from self._check_bans([row for row in rows if not row.constraint.is_ban])
        elif not (rows := [row for row in rows if solver.find_witness(row.region)]):
            yield "This rule is contradictory: no observation meets all of its conditions."
        elif not line.rows[0].rule.is_unconditional:  # The language requires an OTHERWISE.
            covers = [(row, other) for row in rows for other in self._find_cover(row)]
            message = (
                f"This rule is unreachable: {_format_lines([one for _, one in covers])} first."
            )
            if opposed := [other for row, other in covers if row.action != other.action]:
                message += f" It contradicts line {opposed[0].line_number}."
            yield message

    def _check_bans(self, rows: list[_Row]) -> Iterator[str]:
        """A ban may make an exception to a plain rule, but not to a pin."""
        line_numbers: set[int] = set()
        for row in rows if rows and rows[0].constraint.weight else ():
            for ban in self._bans[row.action]:
                region = intersect_regions(row.region, ban.region)
                if region is not None and self._solver.find_witness(region):
                    line_numbers.add(ban.line_number)
        for line_number in sorted(line_numbers):
            yield f"This pin contradicts the ban in line {line_number}, which takes precedence."
        if line_numbers or not (rows and all(self._bans[row.action] for row in rows)):
            return
        if not any(self._escapes(row.region, self._bans[row.action]) for row in rows):
            bans = [ban for row in rows for ban in self._minimize(row, self._bans[row.action])]
            yield f"This rule contradicts a ban: {_format_lines(bans)} wherever it does."

    def _find_cover(self, row: _Row) -> list[_Row]:
        """Return earlier rows that together match wherever row does."""
        earlier = self._earlier[row.constraint.rule.branch]
        self._solver.spend_work(len(earlier))
        return self._minimize(row, [one for one in earlier if one.line_number != row.line_number])

    def _minimize(self, row: _Row, cover: list[_Row]) -> list[_Row]:
        cover = [one for one in cover if intersect_regions(row.region, one.region) is not None]
        for other in cover:
            if contains_region(other.region, row.region):
                return [other]
        for other in cover[::-1] if len(cover) <= _MAX_MINIMIZED_ROWS else ():
            remaining = [one for one in cover if one is not other]
            if not self._escapes(row.region, remaining):
                cover = remaining
        return cover

    def _escapes(self, region: Region, rows: list[_Row]) -> bool:
        blocker_ids = np.array([row.blocker_id for row in rows], np.int64)
        return self._solver.find_witness(region, blocker_ids) is not None


def _format_lines(rows: list[_Row]) -> str:
    """Return a phrase such as "line 3 matches"."""
    *others, last = numbers = sorted({row.line_number for row in rows})
    if not others:
        return f"line {last} matches"
    if len(numbers) > _MAX_LISTED_LINES:
        return f"one of {len(numbers):,} lines from {numbers[0]} to {last} matches"
    return f"line {', '.join(map(str, others))} or {last} matches"
