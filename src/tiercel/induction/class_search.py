"""Fits rules to classes that no decision tree predicts exactly, by local search."""

import numpy as np
from gymnasium.spaces import Discrete

from tiercel.array_types import Bools, Doubles, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.action_models import RankingModel
from tiercel.induction.augmentation import augment_dataset
from tiercel.induction.computation import run_to_end
from tiercel.induction.condition_search import Samples
from tiercel.induction.dataset import Dataset
from tiercel.induction.forest import estimate_probabilities, find_predictable_classes
from tiercel.induction.local_search import LocalSearch, SearchRule
from tiercel.induction.oblique import (
    InductionLimits,
    create_empty_weights,
    find_continuous_features,
)
from tiercel.induction.rule_conversion import RuleTableBuilder, read_search_rules
from tiercel.induction.rule_table import build_rule_table
from tiercel.induction.tree_rules import DecisionTree
from tiercel.policy.rule_list import RuleList, RuleTable

_RULE_COST = 0.12  # The samples that a rule must gain, times the square root of the error count,
_MIN_RULE_COST = 2.5  # and their minimum.
_LEAVES_PER_RULE, _MIN_LEAVES = 2, 64  # Of the tree from which a search starts.

# A smooth classifier augments the samples if it makes this fraction of the forest's errors.
_MAX_CLASSIFIER_LOSS_RATIO = 0.8
_MIN_CONTINUOUS_FRACTION = 0.25  # Of the features. Only continuous ones are jittered.
# Augmented samples have little noise. The search begins without rules, and in each round a rule
# must remove this fraction of the errors.
_ANNEALED_RULE_COSTS = (0.04, 0.02, 0.01, 0.01, 0.005, 0.005, 0.0025, 0.0025, *[0.0012] * 6)

_FOREST_WEIGHT = 0.35  # Of the forest's probabilities in a target. The rest is the recorded label.
_BALANCE_EXPONENT = 0.4  # With 1, every predictable class starts with the same total weight.
_PRIOR_SAMPLES = 5  # Added to each class's count.
# A class's weight is adjusted while its played frequency, relative to the recorded one, is outside
# the target range. Rounds continue while one is outside the accepted range.
_TARGET_RATIOS, _ACCEPTED_RATIOS = (0.8, 1.5), (0.6, 1.8)
_MIN_ROUNDS, _MAX_ROUNDS = 3, 8
_ADJUSTMENT_EXPONENT = 0.6
_MAX_BALANCE = 1.5  # The total weight of a class, relative to that of the commonest.


def search_rules(dataset: Dataset, limits: InductionLimits, folds: Ints) -> RuleTable:
    """Return a table of one branch, whose encoded actions are the classes of dataset."""
    labels = dataset.gains.argmax(axis=1)
    probabilities = estimate_probabilities(dataset, limits.features, folds)
    forest_losses = dataset.sample_weights * (probabilities.argmax(axis=1) != labels)
    is_predictable = find_predictable_classes(probabilities, labels)
    # Each class needs a rule, so the rarest are given up if there are too many.
    is_predictable[np.argsort(-dataset.gains.sum(axis=0))[limits.max_rules :]] = False
    feature_mask = find_continuous_features(dataset.states, limits.features)
    varying_count = np.count_nonzero(np.ptp(dataset.states, axis=0))
    if feature_mask.sum() >= max(_MIN_CONTINUOUS_FRACTION * varying_count, 2):
        max_loss = _MAX_CLASSIFIER_LOSS_RATIO * forest_losses[folds == 0].sum() - _MIN_RULE_COST
        if augmented := augment_dataset(dataset, feature_mask, folds == 0, max_loss):
            search, gains = _ClassSearch(augmented, limits), augmented.gains.astype(np.float64)
            for fraction in _ANNEALED_RULE_COSTS:
                search.improve(gains, max(fraction * search.compute_loss(), _MIN_RULE_COST))
            search.calibrate(np.sign(gains), is_predictable, 0)
            return search.build_table()
    search, majority = _ClassSearch(dataset, limits), dataset.gains.sum(axis=0).argmax()
    majority_loss = dataset.sample_weights @ (labels != majority)
    if is_predictable.any() or forest_losses.sum() < majority_loss:
        rule_cost = max(_RULE_COST * forest_losses.sum() ** 0.5, _MIN_RULE_COST)
        targets = search.balance_classes(probabilities, is_predictable, rule_cost)
        search.calibrate(targets, is_predictable, _MIN_ROUNDS)
    else:
        search.improve(dataset.gains.astype(np.float64), dataset.sample_weights.sum())
    return search.build_table()


def shorten_rules(dataset: Dataset, limits: InductionLimits) -> RuleTable:
    """Return the table with the fewest errors for a teacher that needs more than max_rules."""
    search = _ClassSearch(dataset, limits)
    search.set_tree_rules(dataset, _MIN_RULE_COST)
    for _ in range(_MIN_ROUNDS):
        search.improve(dataset.gains.astype(np.float64), _MIN_RULE_COST)
    return search.build_table()


class _ClassSearch:
    """A local search whose gains and rule cost may change between rounds."""

    def __init__(self, dataset: Dataset, limits: InductionLimits) -> None:
        self._dataset, self._limits = dataset, limits
        self._samples = Samples(dataset.states, limits.features, limits.max_terms)
        run_to_end(self._samples.prepare())
        self._actions = ActionEncoder(Discrete(dataset.gains.shape[1]))
        self._masks = np.ones(dataset.gains.shape, bool)
        self._generator = np.random.default_rng(0)
        self._labels = dataset.gains.argmax(axis=1)
        self._totals = dataset.gains.sum(axis=0, dtype=np.float64)
        counts = np.bincount(self._labels, minlength=len(self._totals))
        self._unit_weights = np.where(counts, self._totals / counts.clip(1), 1)
        self._class_weights, self._rule_cost = np.ones(len(counts)), _MIN_RULE_COST
        self.rules: list[SearchRule] = []

    def balance_classes(
        self, probabilities: Doubles, is_predictable: Bools, rule_cost: float
    ) -> Doubles:
        """Weight the classes by their rarity, take the rules of a tree, and return its targets."""
        weights = (self._totals + _PRIOR_SAMPLES * self._unit_weights) ** -_BALANCE_EXPONENT
        self._class_weights = weights = weights / weights.min()
        targets = _FOREST_WEIGHT * probabilities
        targets[np.arange(len(targets)), self._labels] += 1 - _FOREST_WEIGHT
        # Noise keeps the weight of the commonest class.
        is_likeliest = probabilities.argmax(axis=1)[:, None] == np.arange(len(weights))
        targets /= np.where(is_predictable | is_likeliest, 1, weights)
        gains = self._compute_gains(targets).astype(np.float32)
        is_noise = ~(is_predictable | is_likeliest)[np.arange(len(targets)), self._labels]
        weights = self._dataset.sample_weights * np.where(
            is_noise, self._class_weights.min(), self._class_weights[self._labels]
        )
        self.set_tree_rules(self._dataset._replace(gains=gains, sample_weights=weights), rule_cost)
        return targets

    def set_tree_rules(self, dataset: Dataset, rule_cost: float) -> None:
        """Take the rules of a tree. dataset has the same states, and may have other gains."""
        limits, self._rule_cost = self._limits, rule_cost
        tree = DecisionTree(
            dataset, limits.features, max(_LEAVES_PER_RULE * limits.max_rules, _MIN_LEAVES)
        )
        rules, no_sums = (
            tree.extract_rules(rule_cost, limits.max_rules),
            create_empty_weights(dataset),
        )
        table = build_rule_table(0, self._actions, rules, no_sums, dataset, dataset.gains)
        start = RuleList([table], self._actions)
        models = [self._create_model(dataset.gains.astype(np.float64))]
        self.rules = run_to_end(read_search_rules(start, [0], self._samples, models, self._actions))

    def compute_loss(self) -> float:
        """Return the weight of the errors of the current rules, or else of a constant."""
        if self.rules:
            return float(self._dataset.sample_weights @ (self._predict_classes() != self._labels))
        return float(self._totals.sum() - self._totals.max())

    def improve(self, gains: Doubles, rule_cost: float) -> None:
        model, self._rule_cost = self._create_model(gains), rule_cost
        rules = [
            rule._replace(actions=(model.create_action(rule.actions[0].value),))
            for rule in self.rules
        ]
        search = LocalSearch(
            self._samples, [model], rules, rule_cost, self._limits.max_rules, self._generator
        )
        run_to_end(search.improve())
        self.rules = search.rules

    def calibrate(self, targets: Doubles, is_predictable: Bools, min_rounds: int) -> None:
        """Improve the rules until they play each predictable class at about its frequency."""
        majority = self._totals.argmax()
        for round_index in range(_MAX_ROUNDS):
            predictions = self._predict_classes()
            played = np.bincount(predictions, self._dataset.sample_weights, len(self._totals))
            ratios = (played + self._unit_weights) / (self._totals + self._unit_weights)
            ratios[~is_predictable] = 1
            if round_index >= min_rounds and (ratios == ratios.clip(*_ACCEPTED_RATIOS)).all():
                return
            factors = (ratios.clip(*_TARGET_RATIOS) / ratios).clip(0.5, 2)
            self._class_weights *= factors**_ADJUSTMENT_EXPONENT
            max_weight = _MAX_BALANCE * self._class_weights[majority] * self._totals[majority]
            np.minimum(
                self._class_weights, max_weight / (self._totals + 1e-9), out=self._class_weights
            )
            self.improve(self._compute_gains(targets), self._rule_cost)

    def build_table(self) -> RuleTable:
        values = np.ones(len(self._labels))
        builder = RuleTableBuilder(self._samples, self._masks, values, self._actions)
        run_to_end(builder.add_rules(self.rules, [0]))
        return builder.build_table()

    def _predict_classes(self) -> Ints:
        classes = np.empty_like(self._labels)
        for rule in reversed(self.rules):
            classes[rule.select_matches(self._masks[:, 0])] = rule.actions[0].value[0]
        return classes

    def _compute_gains(self, targets: Doubles) -> Doubles:
        """Normalize the class weights to keep the total weight, and apply them to targets."""
        self._class_weights *= self._totals.sum() / (self._class_weights @ self._totals)
        return targets * self._class_weights * self._dataset.sample_weights[:, None]

    def _create_model(self, gains: Doubles) -> RankingModel:
        return RankingModel(gains.max(axis=1, keepdims=True) - gains, self._masks)
