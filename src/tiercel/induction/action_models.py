"""A rule's action on one branch: a ranking of discrete actions, or a continuous formula."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.induction.condition_search import Samples
from tiercel.induction.rounding import count_digits, round_weights
from tiercel.induction.sparse_regression import fit_linear_path, select_candidates
from tiercel.policy.box_rule import Formula

_TERM_COST = 0.1  # Of a formula, as a fraction of the cost of a rule.
_MIN_SAMPLES_PER_TERM = 8
_FALLBACK_COST = 0.25  # Of playing an action that THEN does not name, relative to a random action.
_SIGNIFICANT_DIGITS = 2  # Of a coefficient, where digits have no cost.
_MAX_SIGNIFICANT_DIGITS = 4
_CLIPPED_NOISE_STDS = 2.0  # Noise is clipped within this many standard deviations of a bound.


class Action[Value](NamedTuple):
    """A rule's action on one branch."""

    value: Value
    losses: Doubles  # (sample_count,): the loss in each sample if the rule decided it
    cost: float = 0.0


class ActionModel[Value](Protocol):
    def fit_action(
        self, rows: Ints, current: Action[Value] | None, rule_cost: float, /
    ) -> Action[Value]: ...

    def propose_benefits(
        self, rows: Ints, current: Action[Value], generator: np.random.Generator
    ) -> Doubles: ...


class FormulaCosts(NamedTuple):
    """Fractions of the cost of a rule."""

    term: float
    digit: float = 0.0  # With 0, the precision of a formula's numbers is fixed.


_DEFAULT_COSTS = FormulaCosts(_TERM_COST)


class RankingModel:
    """A discrete branch. A rule plays the first allowed action of its ranking.

    Args:
        regrets: (sample_count, action_count): the loss of each action, or 0 if it is masked.
    """

    def __init__(self, regrets: Doubles, action_masks: Bools) -> None:
        self._regrets, self._action_masks = regrets, action_masks
        self._has_masks = not action_masks.all()
        self.random_loss = float((regrets.sum(axis=1) / action_masks.sum(axis=1).clip(1)).sum())
        # Where one action is allowed, as under a pin, no rule could play another.
        has_choice = action_masks.sum(axis=1) > 1
        self._fallback_losses = has_choice * (_FALLBACK_COST * self.random_loss / len(regrets))

    def create_action(self, ranking: Ints) -> Action[Ints]:
        if not self._has_masks:
            return Action(ranking, self._regrets[:, ranking[0]].copy())
        played = ranking[self._action_masks[:, ranking].argmax(axis=1)]
        losses = self._regrets[np.arange(len(played)), played]
        return Action(ranking, losses + self._fallback_losses * (played != ranking[0]))

    def fit_action(self, rows: Ints, current: Action[Ints] | None, _: float) -> Action[Ints]:
        """Rank by the mean regret where allowed. An action that rows never allow comes last."""
        counts = self._action_masks[rows].sum(axis=0)
        mean_regrets = np.where(counts, self._regrets[rows].sum(axis=0) / counts.clip(1), np.inf)
        action = self.create_action(ranking := mean_regrets.argsort(kind="stable"))
        if not self._has_masks:
            return action
        # An action that is allowed more often may be the better one to name first.
        is_allowed = self._action_masks[rows]
        added_losses = self._fallback_losses[rows] * is_allowed[:, ranking[0]]
        fallback_losses = action.losses[rows] + added_losses
        totals = np.where(is_allowed, self._regrets[rows], fallback_losses[:, None]).sum(axis=0)
        first = ranking[totals[ranking].argmin()]
        return self.create_action(np.r_[first, ranking[ranking != first]])

    def propose_benefits(
        self, rows: Ints, current: Action[Ints], generator: np.random.Generator
    ) -> Doubles:
        """Return the benefit in rows of another action, drawn by how much it could gain."""
        benefits = (current.losses[rows, None] - self._regrets[rows]) * self._action_masks[rows]
        return benefits[:, draw_index(benefits.clip(0).sum(axis=0) ** 2, generator)]


class FormulaModel:
    """A continuous branch, whose loss is sample_weights * (action - targets) ** 2."""

    def __init__(
        self,
        samples: Samples,
        targets: Doubles,
        sample_weights: Doubles,
        low: float,
        high: float,
        costs: FormulaCosts = _DEFAULT_COSTS,
    ) -> None:
        self._samples, self._targets, self._sample_weights = samples, targets, sample_weights
        self._low, self._high, self._costs = low, high, costs
        self._decimals = 2 - math.floor(math.log10(high - low or 1))
        variance = (high - low) ** 2 / 12
        self.random_loss = float(sample_weights @ ((targets - (low + high) / 2) ** 2 + variance))

    def create_action(self, formula: Formula) -> Action[Formula]:
        actions = self._compute_raw_actions(formula, slice(None)).clip(self._low, self._high)
        losses = self._sample_weights * (actions - self._targets) ** 2
        cost = self._costs.term * len(formula.terms)
        if self._costs.digit:
            numbers = formula.intercept, *(weight for _, weight in formula.terms)
            cost += self._costs.digit * (sum(map(count_digits, numbers)) - len(formula.terms))
        return Action(formula, losses, cost)

    def fit_action(
        self, rows: Ints, current: Action[Formula] | None, rule_cost: float
    ) -> Action[Formula]:
        """Take one step of censored regression from current, so that formulas can saturate."""
        samples, targets, weights = self._samples, self._targets[rows], self._sample_weights[rows]
        terms = current.value.terms if current else ()
        if not weights.any():
            return current or self.create_action(Formula((), np.float32(self._low).item()))
        residuals = targets
        if current:
            raw_actions = self._compute_raw_actions(current.value, rows)
            is_saturated = raw_actions.clip(self._low, self._high) == targets
            is_saturated &= (targets == self._low) | (targets == self._high)
            if terms and weights[~is_saturated].any():
                weights = weights * ~is_saturated
                if self._costs.digit and is_saturated.any():
                    weights = self._exclude_near_bounds(raw_actions, targets, weights)
            residuals = targets - raw_actions
        max_terms = min(samples.max_terms, int(np.count_nonzero(weights)) // _MIN_SAMPLES_PER_TERM)
        new_terms: list[tuple[int, float]] = []
        digit_cost = rule_cost * self._costs.digit
        if samples.max_terms > 1 and max_terms and len(samples.stds):
            inputs = samples.inputs[rows]
            indices = select_candidates(
                inputs, weights * residuals, samples.find_input_indices(terms)
            )
            path, errors = fit_linear_path(inputs[:, indices], targets, weights)
            costs = errors + rule_cost * self._costs.term * np.arange(len(errors))
            coefficients = path[costs[: max_terms + 1].argmin()] / samples.stds[indices]
            kept = np.flatnonzero(coefficients)
            features = samples.numeric_features[indices[kept]].tolist()
            if digit_cost:
                values = inputs[:, indices[kept]] * samples.stds[indices[kept]]
                curvatures = weights @ (values - weights @ values / weights.sum()) ** 2
                rounded = [
                    _select_digits(coefficient, curvature, digit_cost)
                    for coefficient, curvature in zip(coefficients[kept], curvatures, strict=True)
                ]
            else:
                rounded = round_weights(coefficients[kept], _SIGNIFICANT_DIGITS).tolist()
            new_terms = [term for term in zip(features, rounded, strict=True) if term[1]]
        sums = self._compute_raw_actions(Formula(tuple(new_terms), 0.0), rows)
        intercept = float(weights @ (targets - sums) / weights.sum())
        if digit_cost:
            intercept = _select_digits(intercept, weights.sum(), digit_cost)
        else:
            intercept = min(max(round(intercept, self._decimals), -1e30), 1e30)
        return self.create_action(Formula(tuple(new_terms), np.float32(intercept).item()))

    def propose_benefits(
        self, rows: Ints, current: Action[Formula], generator: np.random.Generator
    ) -> Doubles:
        """Return the first-order benefit in rows of raising the action, or of lowering it."""
        actions = self._compute_raw_actions(current.value, rows).clip(self._low, self._high)
        residuals = generator.choice([-1, 1]) * (self._targets[rows] - actions)
        benefits: Doubles = self._sample_weights[rows] * residuals * np.abs(residuals)
        return benefits

    def _exclude_near_bounds(
        self, raw_actions: Doubles, targets: Doubles, weights: Doubles
    ) -> Doubles:
        """Zero the weights where clipped noise would bias a formula, unless most would be 0."""
        errors = raw_actions.clip(self._low, self._high) - targets
        margin = _CLIPPED_NOISE_STDS * math.sqrt(weights @ errors**2 / weights.sum())
        is_inner = (self._low + margin < raw_actions) & (raw_actions < self._high - margin)
        return weights * is_inner if 2 * (weights @ is_inner) > weights.sum() else weights

    def _compute_raw_actions(self, formula: Formula, rows: Ints | slice) -> Doubles:
        if not formula.terms:
            return np.full_like(self._targets[rows], formula.intercept)
        return self._samples.compute_sums(formula.terms, rows) + formula.intercept


def _select_digits(value: float, curvature: float, digit_cost: float) -> float:
    """Round value to minimize curvature times its squared error, plus the cost of its digits."""
    digit_counts = range(1, _MAX_SIGNIFICANT_DIGITS + 1)
    candidates = [0.0, *(float(round_weights(np.array([value]), n)[0]) for n in digit_counts)]
    costs = curvature * (np.array(candidates) - value) ** 2 + digit_cost * np.arange(
        len(candidates)
    )
    return candidates[int(costs.argmin())]


def draw_index(weights: Doubles | Floats, generator: np.random.Generator) -> int:
    """Return an index with a probability proportional to its weight, or the last if all are 0."""
    totals = weights.cumsum()
    return min(int(totals.searchsorted(generator.random() * totals[-1], "right")), len(totals) - 1)
