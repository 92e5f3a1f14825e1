"""Finds the rules and constraints behind one decision."""

from collections.abc import Iterable, Sequence, Set
from functools import lru_cache
from itertools import islice

from tiercel.array_types import Bools, Floats
from tiercel.encoding.states import StateEncoder
from tiercel.learners.base import Learner
from tiercel.learners.default.learner import DefaultLearner
from tiercel.policy.box_rule import BoxRule, list_used_features
from tiercel.policy.formulas import compute_encoded_action
from tiercel.policy.linear_conditions import matches_state
from tiercel.policy.network_policy import NetworkPolicy
from tiercel.policy.rule_lines import RuleLine, list_constraint_lines, list_rule_lines
from tiercel.policy.rule_list import RuleList
from tiercel.rules.formatter import Explanation, Rule, format_action, format_line
from tiercel.training.step_encoder import StepEncoder

_MAX_RUNNERS_UP = 3
_NETWORK_REASON = "the network scores it highest of the allowed actions"


class _NetworkExplanation(Explanation):
    """A network decided at least one branch. The list holds the pins of the other branches."""

    def __str__(self) -> str:
        action, *lines = super().__str__().split("\n")
        return "\n".join([action, f"Because: {_NETWORK_REASON}", *lines])


def list_reasons(explanation: Explanation) -> list[str]:
    """Return the statements of the deciding rules, and a phrase for a deciding network."""
    statements = [rule.statement for rule in explanation]
    if isinstance(explanation, _NetworkExplanation):
        statements.append(_NETWORK_REASON)
    return statements


def list_learned_lines(encoder: StepEncoder, learner: Learner) -> Sequence[RuleLine]:
    """Return a learner's rules as they are printed. Only those of an ordered list are merged."""
    if (
        isinstance(learner, DefaultLearner)
        and isinstance(learner.policy, RuleList)
        and len(learner)
    ):
        is_imitated = learner.is_imitated
        return _list_policy_lines(learner.policy, encoder.states, is_imitated)
    return [RuleLine(rule, [rule], [rule]) for rule in learner.get_rules()]


def format_lines(encoder: StepEncoder, lines: Iterable[RuleLine]) -> list[Rule]:
    return [format_line(line, encoder.states.columns, encoder.actions) for line in lines]


def explain_decision(
    encoder: StepEncoder,
    learner: Learner,
    state: Floats,
    env_mask: Bools,
    unknown: Set[int] = frozenset(),
    lines: Sequence[RuleLine] | None = None,
) -> Explanation:
    """Explain the greedy action in state.

    Args:
        env_mask: It does not have the constraints applied.
        unknown: Columns on which the decision does not depend. No ban or runner-up uses them.
        lines: The result of `list_learned_lines`, which is slow for the papers' learners.
    """
    constraints = encoder.constraints
    lines = list_learned_lines(encoder, learner) if lines is None else lines
    rules = (
        learner.get_rules() if isinstance(learner, DefaultLearner) else [one.rule for one in lines]
    )
    action_mask = constraints.restrict_mask(state, env_mask)
    action = constraints.apply_pins(state, learner.select_action(state, action_mask, False))
    effective = constraints.find_effective_constraints(state, env_mask)
    by_branch = {
        rules[index].branch: rules[index]
        for index in learner.find_deciding_rules(state, action_mask)
    }
    by_branch |= {pin.rule.branch: pin.rule for pin in effective if not pin.is_ban}

    def selects_other_action(rule: BoxRule) -> bool:
        return bool(compute_encoded_action(rule, state, encoder.actions) != action[rule.branch])

    def add_fallback(rule: BoxRule) -> BoxRule:
        if selects_other_action(rule) and not rule.fallbacks:
            return rule._replace(fallbacks=(round(action[rule.branch]),))
        return rule

    deciding_ids = set(map(id, by_branch.values()))
    ban_ids = {id(ban.rule) for ban in effective if ban.is_ban}
    deciding, bans, others = {}, {}, []
    constraint_lines = list_constraint_lines(constraints.active, encoder.states.columns)
    for index, line in enumerate((*constraint_lines, *lines)):
        if rows := [add_fallback(row) for row in line.rows if id(row) in deciding_ids]:
            deciding[index] = line._replace(assignments=rows)
        elif unknown and any(unknown & list_used_features(row) for row in line.rows):
            continue
        elif not ban_ids.isdisjoint(map(id, line.rows)):
            bans[index] = line
        elif not line.weight:
            others.append(line)
    runners_up = (
        line
        for line in others
        if any(map(selects_other_action, line.assignments))
        and any(matches_state(row, state) for row in line.rows)
    )
    is_network = isinstance(learner, DefaultLearner) and isinstance(learner.policy, NetworkPolicy)
    is_network_decision = is_network and len(by_branch) < len(action)
    return (_NetworkExplanation if is_network_decision else Explanation)(
        format_lines(encoder, deciding.values()),
        format_action(encoder.actions, action),
        format_lines(encoder, bans.values()),
        format_lines(encoder, islice(runners_up, _MAX_RUNNERS_UP)),
        [*deciding, *bans],
    )


@lru_cache(maxsize=8)
def _list_policy_lines(policy: RuleList, states: StateEncoder, is_imitated: bool) -> list[RuleLine]:
    lines = list_rule_lines(policy.box_rules, states.columns)
    if is_imitated:
        return [line._replace(rule=line.rule._replace(is_agreement=True)) for line in lines]
    return lines
