"""Fits a rule list that loses little of the value that a learner expects."""

from typing import Any, NamedTuple

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.action_models import FormulaModel, RankingModel
from tiercel.induction.condition_search import Samples
from tiercel.induction.dataset import Dataset
from tiercel.induction.local_search import LocalSearch
from tiercel.induction.oblique import InductionLimits, induce_rules
from tiercel.induction.rule_conversion import RuleTableBuilder, read_search_rules
from tiercel.induction.rule_table import build_rule_table
from tiercel.learners.default.incremental_task import Computation
from tiercel.learners.default.replay_buffer import NO_TEACHER_ACTION
from tiercel.policy.network_policy import MIDDLE_LEVEL, compute_offsets
from tiercel.policy.rule_list import RuleList


class Preferences(NamedTuple):
    """What a learner expects of each action in a sample of states."""

    states: Floats
    action_masks: Bools
    outputs: Doubles  # In the layout of `tiercel.policy.network_policy`, in the units of rewards.
    teacher_actions: Floats
    teacher_margin: float
    played_count: int  # The first states are from play. The rest only keep the teacher's behavior.


def fit_rules(
    preferences: Preferences,
    start: RuleList | None,
    limits: InductionLimits,
    actions: ActionEncoder,
    rule_cost: float,
    generator: np.random.Generator,
) -> Computation[RuleList]:
    """Improve start by local search. A discrete branch has its own list; continuous ones share.

    rule_cost is the fraction of a random policy's regret that a rule must save.
    """
    samples = Samples(preferences.states, limits.features, limits.max_terms)
    yield from samples.prepare()
    models: list[Any] = []
    for branch, is_continuous in enumerate(actions.continuous):
        yield
        if is_continuous:
            models.append(_create_formula_model(preferences, samples, actions, branch))
        else:
            models.append(RankingModel(*_compute_regrets(preferences, actions, branch)))
    cost = rule_cost * sum(model.random_loss for model in models)
    groups = [[branch] for branch in np.flatnonzero(~actions.continuous).tolist()]
    groups += filter(None, [np.flatnonzero(actions.continuous).tolist()])
    max_rules = max(limits.max_rules // len(groups), 2)
    values = _compute_values(preferences, actions)[: preferences.played_count]
    builder = RuleTableBuilder(samples, preferences.action_masks, values, actions)
    for branches in groups:
        group_models = [models[branch] for branch in branches]
        rules = yield from read_search_rules(start, branches, samples, group_models, actions)
        search = LocalSearch(samples, group_models, rules, cost, max_rules, generator)
        yield from search.improve()
        yield from builder.add_rules(search.rules, branches)
    yield
    table = builder.build_table()
    yield
    return RuleList([table], actions)


def fit_table_rules(
    preferences: Preferences, limits: InductionLimits, actions: ActionEncoder, rule_cost: float
) -> Computation[RuleList]:
    """Fit one discrete branch by a decision tree, which can separate many states in one pass."""
    yield
    regrets, action_masks = _compute_regrets(preferences, actions, 0)
    values = (_compute_values(preferences, actions)[:, None] - regrets).astype(np.float32)
    unit = regrets.max(axis=1).mean() or 1
    regrets = np.where(action_masks, regrets, regrets.max(axis=1, keepdims=True) + unit) / unit
    dataset = Dataset(preferences.states, -regrets.astype(np.float32), regrets.mean(axis=1), False)
    cost = rule_cost * dataset.sample_weights.sum()
    yield
    rules, linear_weights = induce_rules(dataset, limits, cost, cost / 4)
    yield
    table = build_rule_table(0, actions, rules, linear_weights, dataset, values, action_masks)
    return RuleList([table], actions)


def convert_scores(
    scores: Floats, values: Doubles, teacher_actions: Floats, actions: ActionEncoder
) -> Doubles:
    """Return outputs whose greedy actions are those of scores, (row_count, mask_size)."""
    parts = []
    for branch, part in enumerate(np.hsplit(scores.astype(np.float64), actions.offsets[1:-1])):
        if actions.continuous[branch]:
            teacher_action, best_index = teacher_actions[:, branch], part.argmax(axis=1)
            target = np.where(best_index == teacher_action.round(), teacher_action, best_index)
            weight = np.ptp(part, axis=1)
            part = np.column_stack([2 * weight * (target / MIDDLE_LEVEL - 1), -weight])
        parts.append(part)
    return np.column_stack([*parts, values])


def _get_branch(
    preferences: Preferences, actions: ActionEncoder, branch: int
) -> tuple[Doubles, Bools]:
    (mask_start, start), (mask_stop, stop) = compute_offsets(actions)[branch : branch + 2]
    return preferences.outputs[:, start:stop], preferences.action_masks[:, mask_start:mask_stop]


def _compute_regrets(
    preferences: Preferences, actions: ActionEncoder, branch: int
) -> tuple[Doubles, Bools]:
    scores, action_masks = _get_branch(preferences, actions, branch)
    is_teachers = preferences.teacher_actions[:, branch, None] == np.arange(scores.shape[1])
    scores = np.where(action_masks, scores + preferences.teacher_margin * is_teachers, -np.inf)
    best_scores = scores.max(axis=1, keepdims=True)
    return best_scores - np.where(action_masks, scores, best_scores), action_masks


def _find_best_positions(slopes: Doubles, curvatures: Doubles) -> Doubles:
    limits = np.maximum(-2 * curvatures, np.abs(slopes))
    positions: Doubles = slopes / np.where(limits, limits, 1)
    return positions


def _compute_values(preferences: Preferences, actions: ActionEncoder) -> Doubles:
    values = preferences.outputs[:, -1].copy()
    for branch, is_continuous in enumerate(actions.continuous):
        scores, action_masks = _get_branch(preferences, actions, branch)
        if is_continuous:
            positions = _find_best_positions(*scores.T)
            values += (scores[:, 0] + scores[:, 1] * positions) * positions
        else:
            values += np.where(action_masks, scores, scores.min()).max(axis=1)
    return values


def _create_formula_model(
    preferences: Preferences, samples: Samples, actions: ActionEncoder, branch: int
) -> FormulaModel:
    """The regret of a position is approximated by a weight times its squared error."""
    scores, action_masks = _get_branch(preferences, actions, branch)
    slopes, curvatures = scores.T
    positions, margin = _find_best_positions(slopes, curvatures), preferences.teacher_margin
    has_teacher = preferences.teacher_actions[:, branch] != NO_TEACHER_ACTION
    teachers = preferences.teacher_actions[:, branch] / MIDDLE_LEVEL - 1
    advantages = (positions - teachers) * (slopes + curvatures * (positions + teachers))
    positions = np.where(has_teacher & (advantages <= margin), teachers, positions)
    weights = np.maximum(-curvatures, np.abs(slopes) / 2) + margin * has_teacher
    low, high = actions.columns[branch].low, actions.columns[branch].high
    targets = np.where(positions < 1, low + (positions + 1) * (high - low) / 2, high)
    weights *= action_masks.all(axis=1) * 4 / (high - low or 1) ** 2
    return FormulaModel(samples, targets, weights, low, high)
