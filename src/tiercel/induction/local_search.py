"""Improves an ordered rule list by local search, to minimize its total loss plus its size's cost.

Each condition and action is refitted in turn with the others fixed, on the samples whose loss
depends on it, as in tree alternating optimization (Carreira-Perpinan and Tavallali 2018). The
methods that yield do so after each small piece of work, so that a caller can spread it over time.
"""

import itertools
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiercel.array_types import Bools, Doubles, Ints
from tiercel.induction.action_models import Action, ActionModel, draw_index
from tiercel.induction.condition_search import Condition, Samples

_MAX_NEW_CONDITIONS = 3
_MAX_FAILED_PROPOSALS, _MAX_PROPOSALS = 3, 16


class SearchRule(NamedTuple):
    conditions: tuple[Condition, ...]
    actions: tuple[Action[Any], ...]  # One for each model.

    @property
    def losses(self) -> Doubles:
        return sum((action.losses for action in self.actions[1:]), self.actions[0].losses)

    @property
    def cost(self) -> float:
        """In units of the cost of a rule."""
        costs = [condition.cost for condition in self.conditions]
        return 1 + sum(costs + [action.cost for action in self.actions])

    def select_matches(self, is_selected: Bools) -> Bools:
        for condition in self.conditions:
            is_selected = is_selected & condition.holds
        return is_selected


class LocalSearch:
    """One list of rules, each of which sets the branches of all models.

    Attributes:
        rules: The last is unconditional.
        rule_cost: The loss that a rule must save. It may change between calls of `improve`.
    """

    def __init__(
        self,
        samples: Samples,
        models: Sequence[ActionModel[Any]],
        rules: list[SearchRule],
        rule_cost: float,
        max_rules: int,
        generator: np.random.Generator,
    ) -> None:
        self._samples, self._models, self._generator = samples, models, generator
        self.rule_cost, self._max_rules = rule_cost, max_rules
        self._all = np.ones(len(samples.states), bool)
        self.rules = rules

    def improve(self) -> Generator[None]:
        if not self.rules:
            rows = np.flatnonzero(self._all)
            actions = tuple(model.fit_action(rows, None, self.rule_cost) for model in self._models)
            self.rules = [SearchRule((), actions)]
        yield from self._refit_rules()
        failure_count, old_count = 0, len(self.rules)
        for _ in range(_MAX_PROPOSALS):
            if failure_count == _MAX_FAILED_PROPOSALS or len(self.rules) >= self._max_rules:
                break
            is_added = yield from self._add_rule()
            failure_count += not is_added
        if len(self.rules) > old_count:
            yield from self._refit_rules()

    def compute_objective(self, rule_cost: float) -> float:
        """Return the total loss, plus the cost of the rules at rule_cost."""
        return sum(
            float(rule.losses @ rule.select_matches(reaching)) + rule_cost * rule.cost
            for rule, reaching in zip(self.rules, self._find_reaching_samples(), strict=False)
        )

    def _find_reaching_samples(self) -> list[Bools]:
        """Return, for each rule and then for none, the samples that no earlier rule matches."""
        reaching = [self._all]
        for rule in self.rules:
            reaching.append(reaching[-1] & ~rule.select_matches(reaching[-1]))
        return reaching

    def _refit_rules(self) -> Generator[None]:
        """Refit or remove each rule, last first."""
        reaching = self._find_reaching_samples()
        self.rules[-1] = yield from self._refit_actions(self.rules[-1], reaching[-2])
        later_losses, excess_count = self.rules[-1].losses, len(self.rules) - self._max_rules
        for index in reversed(range(len(self.rules) - 1)):
            rule = yield from self._refit_actions(self.rules[index], reaching[index])
            benefits = later_losses - rule.losses
            for condition_index in reversed(range(len(rule.conditions))):
                yield
                rule = self._refit_condition(rule, condition_index, reaching[index], benefits)
            is_match = rule.select_matches(self._all)
            gain = benefits @ (reaching[index] & is_match)
            if gain <= self.rule_cost * rule.cost or excess_count > index:
                del self.rules[index]
                excess_count -= 1
                continue
            self.rules[index], later_losses = rule, np.where(is_match, rule.losses, later_losses)
            if not rule.conditions:
                excess_count -= len(self.rules) - index - 1
                del self.rules[index + 1 :]

    def _refit_actions(
        self, rule: SearchRule, reaching: Bools
    ) -> Generator[None, None, SearchRule]:
        rows, actions = np.flatnonzero(rule.select_matches(reaching)), []
        for model, current in zip(self._models, rule.actions, strict=True):
            yield
            fitted = model.fit_action(rows, current, self.rule_cost)
            actions.append(
                min(current, fitted, key=lambda a: a.losses[rows].sum() + self.rule_cost * a.cost)
            )
        return rule._replace(actions=tuple(actions))

    def _refit_condition(
        self, rule: SearchRule, index: int, reaching: Bools, benefits: Doubles
    ) -> SearchRule:
        """Remove, keep or replace one condition, whichever gains most."""
        before, current, after = (
            rule.conditions[:index],
            rule.conditions[index],
            rule.conditions[index + 1 :],
        )
        without = rule._replace(conditions=before + after)
        rows = np.flatnonzero(without.select_matches(reaching))
        benefits = benefits[rows]
        fitted, fitted_gain = self._samples.find_condition(
            rows, benefits, self.rule_cost, current.bounds.terms
        )
        current_gain = float(benefits @ current.holds[rows]) - self.rule_cost * current.cost
        if benefits.sum() >= max(current_gain, fitted_gain):
            return without
        if fitted and fitted_gain > current_gain:
            return rule._replace(conditions=(*before, fitted, *after))
        return rule

    def _add_rule(self) -> Generator[None, None, bool]:
        """Try an exception to a rule that is drawn by its loss. Return whether it was added."""
        yield
        reaching = self._find_reaching_samples()
        decided = [first & ~second for first, second in itertools.pairwise(reaching)]
        totals = np.array(
            [
                [action.losses @ is_decided for action in rule.actions]
                for rule, is_decided in zip(self.rules, decided, strict=True)
            ]
        )
        index, branch = divmod(draw_index(totals.ravel(), self._generator), len(self._models))
        parent, is_decided = self.rules[index], decided[index]
        if totals[index].sum() <= self.rule_cost:
            return False
        rule, rows = parent, np.flatnonzero(is_decided)
        benefits = self._models[branch].propose_benefits(
            rows, rule.actions[branch], self._generator
        )
        best_rule, best_gain = None, 0.0
        for _ in range(_MAX_NEW_CONDITIONS):
            yield
            if not (condition := self._find_separating_condition(rows, benefits)):
                break
            rule = rule._replace(conditions=(*rule.conditions, condition))
            rule = yield from self._refit_actions(rule, is_decided)
            yield
            all_benefits = parent.losses - rule.losses
            last = len(rule.conditions) - 1
            refitted = self._refit_condition(rule, last, is_decided, all_benefits)
            gain = float(all_benefits @ refitted.select_matches(is_decided))
            if (gain := gain - self.rule_cost * refitted.cost) > best_gain:
                best_rule, best_gain = refitted, gain
            elif best_rule:
                break
            is_kept = condition.holds[rows]
            rows, benefits = rows[is_kept], benefits[is_kept]
        if best_rule:
            self.rules.insert(index, best_rule)
            if len(best_rule.conditions) == len(parent.conditions):
                del self.rules[index + 1]
        return best_rule is not None

    def _find_separating_condition(self, rows: Ints, benefits: Doubles) -> Condition | None:
        """Weight losses as much as gains in total, so that a small region of gains is found."""
        gain, loss = benefits.clip(0).sum(), -benefits.clip(max=0).sum()
        if not (gain and loss):
            return None
        balanced = np.where(benefits < 0, benefits * min(gain / loss, 1), benefits)
        return self._samples.find_condition(rows, balanced, self.rule_cost)[0]
