"""Proves or refutes expectations of a rule list, over all states."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tiercel.array_types import Floats, Ints
from tiercel.learners.base import Learner
from tiercel.policy.feature_conditions import Interval
from tiercel.policy.rule_list import RuleList
from tiercel.rules.examples import Example, clear_history, create_example, list_assumptions
from tiercel.rules.expectations import Expectation, ExpectationParser
from tiercel.rules.explanations import explain_decision
from tiercel.rules.formatter import Explanation
from tiercel.rules.program import RuleProgram, add_line_context
from tiercel.rules.solver.decision_list import Case, build_decision_list, create_expression
from tiercel.rules.solver.regions import Region, intersect_regions
from tiercel.rules.solver.search import Solver, UndecidedError, Witness, WorkLimitError
from tiercel.rules.solver.state_space import StateSpace
from tiercel.rules.tokenizer import TokenStream
from tiercel.training.step_encoder import StepEncoder

Status = Literal["proved", "refuted", "undecided"]

_MAX_EXPECTATIONS = 4096


@dataclass(frozen=True)
class Verdict:
    """The result for one EXPECT line.

    Attributes:
        counterexample: If refuted, a state that violates it.
        explanation: If refuted, the action in that state, and the rules behind it.
        note: Why it is undecided, or that it holds only because no state meets its conditions.
    """

    line_number: int
    statement: str
    status: Status
    counterexample: Example | None = None
    explanation: Explanation | None = None
    note: str = ""

    def __str__(self) -> str:
        lines = [f"Line {self.line_number}: {self.status}: {self.statement}"]
        if self.explanation is not None:
            lines += [
                f"Counterexample: {self.counterexample}",
                f"Action: {self.explanation.action}",
            ]
            lines += [f"Because: {rule.statement}" for rule in self.explanation]
            lines += [f"Banned: {rule.statement}" for rule in self.explanation.bans]
        if self.note:
            lines.append(f"{self.note[0].upper()}{self.note[1:]}.")
        return "\n    ".join(lines)


@dataclass(frozen=True)
class Verification:
    """The verdicts, in the order of their lines. It is true only if all of them are proved."""

    verdicts: Sequence[Verdict]
    assumptions: Sequence[str]

    def __bool__(self) -> bool:
        return all(verdict.status == "proved" for verdict in self.verdicts)

    def __str__(self) -> str:
        statuses = [verdict.status for verdict in self.verdicts]
        counts = (f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        assumptions = (f"Assumption: {assumption}" for assumption in self.assumptions)
        return "\n".join([*map(str, self.verdicts), *assumptions, f"{', '.join(counts)}."])


def verify_program(
    program: RuleProgram, encoder: StepEncoder, learner: Learner, rule_list: RuleList, effort: float
) -> Verification:
    """Decide each line of program. rule_list is the policy of learner."""
    if not 0 < len(program.rule_lines) <= _MAX_EXPECTATIONS:
        raise ValueError(
            f"The specification has {len(program.rule_lines):,} expectations; expected 1 to "
            f"{_MAX_EXPECTATIONS:,} lines such as: EXPECT Flee IF health < 10"
        )
    parser, expectations = ExpectationParser(encoder.states.columns, encoder.actions), []
    for line_number, line in program.rule_lines:
        with add_line_context(line_number, line):
            expectations.append(parser.parse_line(line))
    verifier, verdicts = _Verifier(encoder, rule_list, effort), []
    for (line_number, line), expectation in zip(program.rule_lines, expectations, strict=True):
        heading = line_number, line.removesuffix(TokenStream(line).comment).strip()
        try:
            state = verifier.find_counterexample(expectation)
        except UndecidedError as error:
            verdicts.append(Verdict(*heading, "undecided", note=str(error)))
            continue
        if state is None:
            note = "no state meets its conditions" * verifier.is_vacuous(expectation)
            verdicts.append(Verdict(*heading, "proved", note=note))
            continue
        example = create_example(encoder.states, state)
        env_mask = encoder.encode_observation(example.observation)[1]
        explanation = explain_decision(encoder, learner, state, env_mask)
        verdicts.append(Verdict(*heading, "refuted", example, explanation))
    return Verification(verdicts, list_assumptions(encoder, verifier.solver.assumes_magnitude))


class _Verifier:
    def __init__(self, encoder: StepEncoder, rule_list: RuleList, effort: float) -> None:
        self._encoder, self._rule_list = encoder, rule_list
        self._space = StateSpace(encoder.states)
        self.solver = Solver(self._space, effort)
        self._branches: dict[int, tuple[list[Case], Ints]] = {}  # With the ids of their blockers.

    def find_counterexample(self, expectation: Expectation) -> Floats | None:
        """Return a state that violates expectation, with the history of a first step if it can."""
        self.solver.remaining_work, undecided = self.solver.work_limit, None
        for premise in self._list_premises(expectation):
            for violation in expectation.violations:
                for region, blockers in self._list_queries(premise, list(violation.items())):
                    try:
                        if witness := self.solver.find_witness(region, *blockers):
                            return self._select_state(witness, region, blockers)
                    except WorkLimitError:
                        raise
                    except UndecidedError as error:
                        undecided = error
        if undecided:
            raise undecided
        return None

    def is_vacuous(self, expectation: Expectation) -> bool:
        with suppress(UndecidedError):
            return not any(map(self.solver.find_witness, self._list_premises(expectation)))
        return False

    def _list_premises(self, expectation: Expectation) -> list[Region]:
        regions = map(self._space.convert_rule, expectation.premises)
        return [region for region in regions if region is not None]

    def _list_queries(
        self, region: Region, intervals: list[tuple[int, Interval]]
    ) -> Iterator[tuple[Region, list[Ints]]]:
        """Yield the parts of region in which each branch's action is within its interval."""
        if not intervals:
            yield region, []
            return
        (branch, (low, high)), *others = intervals
        cases, blocker_ids = self._get_cases(branch)
        self.solver.spend_work(len(cases))
        for index, case in enumerate(cases):
            outcome: Region | None = {} if low <= case.encoded_action <= high else None
            if case.formula:
                expression = create_expression(case.formula, self._encoder.actions.columns[branch])
                column = self._space.add_expression(expression)
                outcome = self._space.create_region({column: (low, high)})
            if outcome is not None and (part := intersect_regions(region, case.region)) is not None:
                for query, blockers in self._list_queries({**part, **outcome}, others):
                    yield query, [blocker_ids[:index], *blockers]

    def _get_cases(self, branch: int) -> tuple[list[Case], Ints]:
        if branch not in self._branches:
            cases = build_decision_list(self._space, self._encoder, self._rule_list, branch)
            self._branches[branch] = cases, self.solver.add_blockers(one.region for one in cases)
        return self._branches[branch]

    def _select_state(self, witness: Witness, region: Region, blockers: list[Ints]) -> Floats:
        state = self.solver.simplify_state(witness)
        first_state = clear_history(self._encoder.states, state)
        if not np.array_equal(first_state, state):
            intervals = {index: (value, value) for index, value in enumerate(first_state.tolist())}
            point = self._space.create_region(intervals)
            part = None if point is None else intersect_regions(region, point)
            with suppress(UndecidedError):
                if part is not None and self.solver.find_witness(part, *blockers):
                    return first_state
        return state
