"""An exported NPC's incumbent policy as a rule list."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tiercel.agent import Agent
from tiercel.array_types import Doubles, Floats, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.export.tables import RuntimeTables
from tiercel.learners.default.learner import DefaultLearner
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.regions import sample_states
from tiercel.policy.rule_list import RuleList

_MAX_SYNTHETIC_STATES = 2**15
_MAX_SYNTHETIC_VALUES = 2**23  # States times features.


def encode_actions(agent: Agent, values: Sequence[float]) -> Floats:
    """Convert the result of the runtime's `act` to agent's encoded action."""
    return np.array([agent.actions.encode_value(*pair) for pair in enumerate(values)], np.float32)


def rerank_rules(rules: Sequence[BoxRule], runtime: RuntimeTables) -> list[BoxRule]:
    """Return the exported rules with the actions and fallbacks that `imitate` left them."""
    action_counts, reranked = np.diff(runtime.action_offsets), []
    for rule, scores in zip(rules, runtime.get_baseline_scores(), strict=True):
        best, *others = np.argsort(-scores[: action_counts[rule.branch]], kind="stable").tolist()
        if best != round(rule.encoded_action):
            rule = rule._replace(encoded_action=best, value=0.0, formula=None)
        reranked.append(rule._replace(fallbacks=tuple(others) if rule.fallbacks else ()))
    return reranked


def distill_rules(agent: Agent, runtime: RuntimeTables, rules: Sequence[BoxRule]) -> list[BoxRule]:
    """Fit rules, within the limits in agent's options, to the decisions of runtime.

    Args:
        agent: The exported agent. It is not changed.
        runtime: Its runtime, frozen and at skill level 1. It takes states in place of observations.
        rules: The result of `rerank_rules`. See `_restore_unchanged_rules` for those that remain.
    """
    states = _sample_training_states(agent, runtime)
    actions, scores, matched_rules = [], [], []
    for state in states.tolist():
        actions.append(encode_actions(agent, runtime.act(state)))
        scores.append(list(runtime.scores))
        matched_rules.append(list(runtime.matched_rules))
    learner = agent.trainer.learner
    assert isinstance(learner, DefaultLearner)
    rule_list = learner.fit_noiseless_rules(states, np.array(actions)).mark_agreement()
    fitted_rules = rule_list.box_rules
    if any(rule.fallbacks for rule in rules):
        fitted_rules = _add_fallbacks(rule_list, agent.actions, states, np.array(scores))
    is_changed = _find_changed_rules(rules, runtime, np.array(matched_rules), np.array(scores))
    return _restore_unchanged_rules(rules, is_changed, fitted_rules)


def _find_changed_rules(
    rules: Sequence[BoxRule], runtime: RuntimeTables, matched_rules: Ints, scores: Doubles
) -> list[bool]:
    """Return whether each rule's action or fallbacks differ from the runtime's in any state.

    matched_rules and scores have a row for each state. On a branch with a ban, all alternatives are
    compared, as they are for a rule with fallbacks.
    """
    banned_branches = set(
        itertools.compress(runtime.constraint_branches, runtime.constraint_is_ban)
    )
    is_changed = []
    for index, (rule, baseline) in enumerate(
        zip(rules, runtime.get_baseline_scores(), strict=True)
    ):
        start, stop = runtime.action_offsets[rule.branch : rule.branch + 2]
        rule_scores = scores[matched_rules[:, rule.branch] == index, start:stop]
        depth = stop - start if rule.fallbacks or rule.branch in banned_branches else 1
        rankings = np.argsort(-np.vstack([baseline[: stop - start], rule_scores]), kind="stable")
        is_changed.append(bool((rankings[:, :depth] != rankings[0, :depth]).any()))
    return is_changed


def _restore_unchanged_rules(
    rules: Sequence[BoxRule], is_changed: Sequence[bool], fitted_rules: Sequence[BoxRule]
) -> list[BoxRule]:
    """Return the rules of unchanged branches, and the fitted rules of the other branches.

    On a changed branch, the leading unchanged rules stay in front of the fitted ones, as far as the
    last that has a formula or sets several branches.
    """
    id_counts = Counter(rule.rule_id for rule in rules if rule.rule_id is not None)
    restored, changed_branches = [], set()
    pairs = zip(rules, is_changed, strict=True)
    for branch, group in itertools.groupby(pairs, lambda pair: pair[0].branch):
        branch_rules, flags = zip(*group, strict=True)
        kept = list(branch_rules)
        if any(flags):
            changed_branches.add(branch)
            del kept[flags.index(True) :]
            while kept and not (kept[-1].formula or id_counts[kept[-1].rule_id] > 1):
                kept.pop()
        restored += kept
    first_id = max(id_counts, default=-1) + 1
    return restored + [
        rule if rule.rule_id is None else rule._replace(rule_id=first_id + rule.rule_id)
        for rule in fitted_rules
        if rule.branch in changed_branches
    ]


def _sample_training_states(agent: Agent, runtime: RuntimeTables) -> Floats:
    """Return the agent's own states, and synthetic ones for those that only the NPC has seen.

    Synthetic features are drawn independently: uniformly, or by the recent occupancy of their bins.
    """
    rule_states = sample_states(agent.get_rule_list().box_rules, agent.state_encoder.columns)
    states = np.vstack([agent.get_representative_states(), rule_states])
    rng = np.random.default_rng(0)
    distinct_values = [np.unique(values) for values in states.T]
    state_count = min(_MAX_SYNTHETIC_STATES, _MAX_SYNTHETIC_VALUES // agent.state_encoder.width)
    uniform = np.column_stack([rng.choice(values, state_count) for values in distinct_values])
    recent = uniform.copy()
    occupancy = np.abs(runtime.state[runtime.occupancy_offset :])
    for index, feature in enumerate(runtime.binned_features):
        start, stop = runtime.edge_offsets[index : index + 2]
        bins = np.searchsorted(runtime.bin_edges[start:stop], distinct_values[feature])
        weights = occupancy[start + index + bins] / np.bincount(bins)[bins] + 1e-9
        recent[:, feature] = rng.choice(
            distinct_values[feature], len(recent), p=weights / weights.sum()
        )
    states, encoder = np.vstack([states, uniform[: len(uniform) // 2], recent]), agent.state_encoder
    return encoder.encode_values(encoder.decode_values(states))  # A missing number becomes 0.


def _add_fallbacks(
    rule_list: RuleList, actions: ActionEncoder, states: Floats, scores: Doubles
) -> list[BoxRule]:
    """Order each rule's other actions by their total score over the states that it decides."""
    offsets = actions.offsets
    totals = np.zeros((rule_list.row_count, offsets[-1]))
    for state, row in zip(states, scores, strict=True):
        totals[rule_list.find_deciding_rules(state)] += row
    rules = []
    for rule, row in zip(rule_list.box_rules, totals, strict=True):
        if not actions.continuous[rule.branch]:
            ranking = np.argsort(
                -row[offsets[rule.branch] : offsets[rule.branch + 1]], kind="stable"
            )
            rule = rule._replace(fallbacks=tuple(ranking[ranking != rule.encoded_action].tolist()))
        rules.append(rule)
    return rules
