"""Fits one list of formulas to the demonstrations of continuous branches, by local search."""

import math

import numpy as np

from tiercel.array_types import Doubles, Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.action_models import FormulaCosts, FormulaModel
from tiercel.induction.computation import run_to_end
from tiercel.induction.condition_search import Samples
from tiercel.induction.local_search import LocalSearch
from tiercel.induction.oblique import InductionLimits
from tiercel.induction.rule_conversion import RuleTableBuilder, read_search_rules
from tiercel.policy.rule_list import RuleList, RuleTable

# A rule must save this many times the mean loss of a sample, which estimates the noise.
_RULE_COST = 30.0
_MAX_RULE_COST = 0.2  # As a fraction of the total loss.
_MIN_RULE_COST = 1e-5  # As a fraction of the loss of a constant action.
_FORMULA_COSTS = FormulaCosts(term=0.4, digit=0.15)
_MAX_ROUNDS, _MAX_STALLED_ROUNDS = 16, 2
_MIN_IMPROVEMENT = 0.03  # A round that reduces the loss by a smaller fraction has stalled.
_START_COUNT = 3  # Searches from scratch, of which the best is kept.
_MAX_RESTARTED_RULES = 12  # A longer list approximates a curve, and gains little from restarts.


def fit_formulas(
    states: Floats,
    encoded_actions: Floats,
    loss_weights: Doubles,
    branches: list[int],
    limits: InductionLimits,
    actions: ActionEncoder,
    start: RuleList | None = None,
) -> RuleTable:
    """Return the rules of branches: a refinement of start's, if it is given.

    loss_weights, of the shape of encoded_actions, multiplies each encoded action's squared error.
    """
    samples = Samples(states, limits.features, limits.max_terms)
    run_to_end(samples.prepare())
    models = [
        _create_model(samples, encoded_actions[:, branch], loss_weights[:, branch], actions, branch)
        for branch in branches
    ]
    generator, searches = np.random.default_rng(0), []
    for _ in range(1 if start else _START_COUNT):
        rules = run_to_end(read_search_rules(start, branches, samples, models, actions))
        search = LocalSearch(samples, models, rules, 0.0, limits.max_rules, generator)
        _anneal_rule_cost(search, len(states), 2 if start else _MAX_ROUNDS)
        searches.append(search)
        if not 1 < len(search.rules) <= _MAX_RESTARTED_RULES:
            break
    rule_cost = min(search.rule_cost for search in searches)
    best = min(searches, key=lambda search: search.compute_objective(rule_cost))
    action_masks = np.broadcast_to(actions.full_mask, (len(states), actions.full_mask.size))
    builder = RuleTableBuilder(samples, action_masks, np.ones(len(states)), actions)
    run_to_end(builder.add_rules(best.rules, branches))
    return builder.build_table()


def _anneal_rule_cost(search: LocalSearch, sample_count: int, max_rounds: int) -> None:
    """Improve search's rules in rounds, each with a rule cost proportional to the current loss."""
    loss, stalled_count = math.inf, 0
    for _ in range(max_rounds):
        previous_loss = loss
        loss = search.compute_objective(0.0) if search.rules else sample_count
        stalled_count = 0 if loss < (1 - _MIN_IMPROVEMENT) * previous_loss else stalled_count + 1
        if stalled_count == _MAX_STALLED_ROUNDS:
            break
        fraction = min(_RULE_COST / sample_count, _MAX_RULE_COST)
        search.rule_cost = max(fraction * loss, _MIN_RULE_COST * sample_count)
        run_to_end(search.improve())


def _create_model(
    samples: Samples, targets: Floats, weights: Doubles, actions: ActionEncoder, branch: int
) -> FormulaModel:
    """Convert encoded targets, and the weights of their errors, to the environment's units."""
    low, high = actions.columns[branch].low, actions.columns[branch].high
    spacing = actions.decode_value(branch, 1) - low
    values = low + targets.astype(np.float64) * spacing
    values[targets == actions.encode_value(branch, math.inf)] = high
    return FormulaModel(samples, values, weights / spacing**2, low, high, _FORMULA_COSTS)
