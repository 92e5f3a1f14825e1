"""Fits continuous action branches: one list of formulas, or a decision tree for each branch."""

import numpy as np

from tiercel.array_types import Bools, Ints
from tiercel.encoding.actions import CONTINUOUS_GRID, ActionEncoder
from tiercel.induction.cross_validation import (
    MIN_RULE_COST,
    MIN_VALIDATED_SAMPLES,
    assign_folds,
    validate_trees,
)
from tiercel.induction.dataset import Dataset, Demonstrations
from tiercel.induction.feature_selection import HistoryMasks, exclude_features
from tiercel.induction.formula_imitation import fit_formulas
from tiercel.induction.oblique import InductionLimits, induce_rules
from tiercel.induction.rule_table import (
    build_rule_table,
    find_deciding_rows,
    merge_tables,
    select_rows,
)
from tiercel.policy.rule_list import RuleList, RuleTable

_MIN_VARIANCE = 1e-3  # Of an encoded continuous action.
_MAX_SEARCH_SAMPLES, _MAX_REFINEMENT_SAMPLES = 8192, 32_768
# Formulas are kept unless their held-out loss exceeds that of trees by this factor and margin.
_MAX_FORMULA_LOSS_RATIO, _NEGLIGIBLE_LOSS = 1.02, 1e-5
_MAX_LONG_LIST_LOSS_RATIO = 0.75  # Of the loss of a short list, for a longer one to be allowed.
_MAX_HISTORY_LOSS_RATIO = 0.75  # Of the loss without history.


def fit_continuous_branches(
    samples: Demonstrations,
    branches: list[int],
    limits: InductionLimits,
    short_size: int,
    actions: ActionEncoder,
    masks: HistoryMasks,
) -> list[RuleTable]:
    """Return the rules of branches, with history features only if they remove much of the error.

    limits.max_rules is the limit for each branch, and short_size the size of a short list for all.
    """

    def fit_masked(is_allowed: Bools) -> tuple[list[RuleTable], float]:
        masked = samples._replace(states=exclude_features(samples.states, is_allowed))
        return _fit_best_model(masked, branches, limits, short_size, actions)

    tables, loss = fit_masked(~masks.is_history)
    for is_allowed, max_ratio in (
        (~masks.is_own_action, _MAX_HISTORY_LOSS_RATIO),
        # The previous action predicts any smooth player, so it must explain the teacher exactly.
        (np.ones_like(masks.is_history), 0.0),
    ):
        if loss > 0 and (is_allowed & masks.is_history).any():
            candidate, candidate_loss = fit_masked(is_allowed)
            if candidate_loss <= max_ratio * loss:
                tables, loss = candidate, candidate_loss
    return tables


def _fit_best_model(
    samples: Demonstrations,
    branches: list[int],
    limits: InductionLimits,
    short_size: int,
    actions: ActionEncoder,
) -> tuple[list[RuleTable], float]:
    """Return the candidate with the lowest held-out loss, and that loss less a negligible one."""
    states, encoded_actions, sample_weights = samples
    variances = np.maximum(encoded_actions.var(axis=0, dtype=np.float64), _MIN_VARIANCE)
    is_fitted = np.isin(np.arange(len(variances)), branches)
    loss_weights = np.outer(sample_weights, is_fitted / variances / len(branches))
    loss_weights /= sample_weights.mean()
    initial = RuleList.create_initial(states.shape[1], actions).table
    other_rules = select_rows(initial, np.flatnonzero(~is_fitted))

    def complete_list(tables: list[RuleTable]) -> RuleList:
        return merge_tables([other_rules, *tables], actions)

    def fit_trees(rows: Ints, max_rules: int) -> list[RuleTable]:
        tree_limits = limits._replace(max_rules=max(max_rules // len(branches), 2))
        subset = samples.select_rows(rows)
        return [_fit_tree_table(subset, branch, tree_limits, actions) for branch in branches]

    def search_formulas(rows: Ints, max_rules: int, start: RuleList | None) -> list[RuleTable]:
        arrays = states[rows], encoded_actions[rows], loss_weights[rows]
        return [
            fit_formulas(*arrays, branches, limits._replace(max_rules=max_rules), actions, start)
        ]

    def compute_loss(tables: list[RuleTable]) -> float:
        selected = complete_list(tables).select_actions(states[validation], actions.full_mask[None])
        errors = selected - encoded_actions[validation]
        return float((loss_weights[validation] * errors**2).sum() / len(validation))

    all_rows = training = validation = np.arange(len(states))
    if len(states) >= MIN_VALIDATED_SAMPLES:
        is_held_out = assign_folds(encoded_actions[:, branches]) == 0
        training, validation = all_rows[~is_held_out], all_rows[is_held_out]
    search_rows = _thin_rows(training, _MAX_SEARCH_SAMPLES)
    tree_rows = _thin_rows(training, _MAX_REFINEMENT_SAMPLES)
    long_size = limits.max_rules * len(branches)
    max_rules = min(short_size, long_size)
    formulas = search_formulas(search_rows, max_rules, None)
    loss = compute_loss(formulas) - _NEGLIGIBLE_LOSS
    if (
        loss > 0
        and max_rules < long_size
        and len(formulas[0].branches) == max_rules * len(branches)
    ):
        longer = search_formulas(search_rows, long_size, None)
        if (longer_loss := compute_loss(longer)) < _MAX_LONG_LIST_LOSS_RATIO * loss:
            formulas, loss, max_rules = longer, longer_loss, long_size
    if loss > 0:
        trees = fit_trees(tree_rows, long_size)
        is_long = sum(len(tree.branches) for tree in trees) > max_rules
        ratio = 1 / _MAX_LONG_LIST_LOSS_RATIO if is_long else _MAX_FORMULA_LOSS_RATIO
        if loss > ratio * (tree_loss := compute_loss(trees)):
            trees = fit_trees(all_rows, long_size if is_long else max_rules)
            return trees, tree_loss - _NEGLIGIBLE_LOSS
    if training is all_rows:
        return formulas, loss
    rows = _thin_rows(all_rows, _MAX_REFINEMENT_SAMPLES)
    [table] = search_formulas(rows, max_rules, complete_list(formulas))
    first_branch = select_rows(table, np.flatnonzero(table.branches == branches[0]))
    support = np.bincount(find_deciding_rows(first_branch, states))
    return [table._replace(support=np.tile(support, len(branches)))], loss


def _thin_rows(rows: Ints, max_count: int) -> Ints:
    """Return a sorted random subset. A fixed stride could alias with a periodic behavior."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:max_count])


def _fit_tree_table(
    samples: Demonstrations, branch: int, limits: InductionLimits, actions: ActionEncoder
) -> RuleTable:
    states, encoded_actions, sample_weights = samples
    targets = encoded_actions[:, branch]
    variance = max(targets.var(), _MIN_VARIANCE)
    agreement = (1 - (targets[:, None] - CONTINUOUS_GRID) ** 2 / variance).astype(np.float32)
    gains = agreement * sample_weights[:, None]
    dataset = Dataset(states, gains, sample_weights.astype(np.float64), is_continuous=True)
    rule_cost = MIN_RULE_COST
    if len(states) >= MIN_VALIDATED_SAMPLES:
        folds = assign_folds(targets)
        rule_cost = validate_trees(dataset, limits.features, limits.max_rules, folds).rule_cost
    rules, linear_weights = induce_rules(dataset, limits, rule_cost)
    return build_rule_table(branch, actions, rules, linear_weights, dataset, agreement)
