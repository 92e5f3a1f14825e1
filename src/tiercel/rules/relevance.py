"""Finds the features on which a decision depends, if only some are known."""

from collections.abc import Set

from tiercel.array_types import Floats
from tiercel.learners.base import Learner
from tiercel.learners.default.learner import DefaultLearner
from tiercel.policy.rule_list import RuleList
from tiercel.rules.solver.decision_list import build_decision_list
from tiercel.rules.solver.search import UndecidedError
from tiercel.rules.solver.state_space import StateSpace
from tiercel.training.step_encoder import StepEncoder


def find_required_columns(
    encoder: StepEncoder, learner: Learner, state: Floats, unknown: Set[int]
) -> set[int]:
    """Return the columns in unknown that a rule uses which may decide, given the rest of state."""
    if not (unknown and isinstance(learner, DefaultLearner)):
        return set(unknown)
    if not isinstance(rule_list := learner.policy, RuleList):
        return set(unknown)
    space, required = StateSpace(encoder.states, is_bounded=False), set[int]()
    for branch in range(len(encoder.actions.columns)):
        try:
            cases = build_decision_list(space, encoder, rule_list, branch)
        except UndecidedError:
            return set(unknown)
        known_parts = [
            {
                side: bound
                for side, bound in case.region.items()
                if unknown.isdisjoint(space.list_features(side // 2))
            }
            for case in cases
        ]
        matches = space.match_states(known_parts, state[None])
        for case, known_part, (may_match,) in zip(cases, known_parts, matches, strict=True):
            if may_match:
                required.update(*(space.list_features(side // 2) for side in case.region))
                required.update(index for index, _ in (case.formula.terms if case.formula else ()))
                if known_part == case.region:
                    break
    return required.intersection(unknown)
