"""Changes a rule list near a set of examples only, by prepending rules with bounds."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.induction.dataset import Demonstrations, find_integer_features
from tiercel.induction.rule_table import match_rows, merge_tables, select_rows
from tiercel.policy.regions import sample_states
from tiercel.policy.rule_list import RuleList, RuleTable

ANCHOR_WEIGHT = 0.25  # Of a state that is labeled by a policy, where an example has 1.

_RADIUS = 0.25  # Of an example's neighborhood, in standard deviations of each feature.
_REFERENCE_COUNT = 64  # The known states that measure what distance is short in many dimensions.
_MAX_COMPARED_EXAMPLES, _CHUNK_SIZE = 4096, 512
_MAX_Z_SCORE = 1e6
_MIN_EXAMPLE_WEIGHT = 0.1  # In a refit, the examples' total weight relative to the anchors'.
_ACTION_TOLERANCE = 0.01  # An encoded action this close to an example's follows it.


class Neighborhood:
    """The states near examples. known_states, which must not be empty, define the distances."""

    def __init__(self, example_states: Floats, known_states: Floats) -> None:
        known = known_states.astype(np.float64)
        # Quantiles ignore outliers.
        low, self._center, high = np.quantile(known, [0.16, 0.5, 0.84], axis=0)
        stds = np.where(high > low, (high - low) / 2, known.std(axis=0))
        self.stds: Doubles = np.where(stds > 0, stds, 1)
        stride = len(example_states) // _MAX_COMPARED_EXAMPLES + 1
        self._examples = self._standardize(example_states[::stride])
        rows = np.random.default_rng(0).permutation(len(known))[:_REFERENCE_COUNT]
        references = np.unique(self._standardize(known_states[rows]), axis=0)
        distances = _compute_squared_distances(references, references)
        np.fill_diagonal(distances, np.inf)
        spacing = np.median(distances.min(axis=1)) if len(references) == _REFERENCE_COUNT else 0
        self._squared_radius = max(_RADIUS**2 * known.shape[1], float(spacing))

    def contains_states(self, states: Floats) -> Bools:
        is_near = np.empty(len(states), bool)
        for start in range(0, len(states), _CHUNK_SIZE):
            part = slice(start, start + _CHUNK_SIZE)
            distances = _compute_squared_distances(self._standardize(states[part]), self._examples)
            is_near[part] = distances.min(axis=1) <= self._squared_radius
        return is_near

    def _standardize(self, states: Floats) -> Doubles:
        z_scores: Doubles = (states - self._center) / self.stds
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def correct_rules(
    rules: RuleList,
    examples: Demonstrations,
    new_count: int,
    known_states: Floats,
    fit: Callable[[Floats, Floats, Floats], RuleList],
    features: Sequence[Column],
    actions: ActionEncoder,
    max_rules: int,
) -> RuleList | None:
    """Prepend rules for each cluster of examples in which rules contradict a new example.

    The last new_count examples are new. Return None if the result would exceed max_rules, or if
    no bound separates a cluster from the other states.
    """
    full_mask, neighborhood = actions.full_mask[None], Neighborhood(examples.states, known_states)
    errors = rules.select_actions(examples.states, full_mask) - examples.encoded_actions
    is_wrong = np.abs(errors) > _ACTION_TOLERANCE
    is_wrong[:-new_count] = False
    probes = np.vstack([known_states, sample_states(rules.box_rules, features), examples.states])
    is_discrete = np.array([feature.is_discrete for feature in features])
    margins = np.where(is_discrete, 0, _RADIUS * neighborhood.stds)
    is_integer = find_integer_features(np.vstack([known_states, examples.states]))
    anchors = known_states[~neighborhood.contains_states(known_states)]
    tables: list[RuleTable] = []
    for rows in _split_clusters(examples.states, is_wrong.any(axis=1), probes, margins):
        box = _compute_box(examples.states[rows], margins, is_integer)
        lower, upper = _select_bounds(*box, probes)
        if len(tables) == max_rules or not (np.isfinite(lower) | np.isfinite(upper)).any():
            return None
        inner = anchors[((lower <= anchors) & (anchors <= upper)).all(axis=1)]
        cluster = examples.select_rows(rows).append_rows(
            create_anchors(inner, rules.select_actions(inner, full_mask))
        )
        table = fit(*cluster).table
        table = select_rows(table, np.flatnonzero(is_wrong[rows].any(axis=0)[table.branches]))
        table.lower[:, : len(features)] = np.maximum(table.lower[:, : len(features)], lower)
        table.upper[:, : len(features)] = np.minimum(table.upper[:, : len(features)], upper)
        tables.append(select_rows(table, np.flatnonzero((table.lower <= table.upper).all(axis=1))))
    if not tables:
        return rules
    is_free = neighborhood.contains_states(probes)
    is_free[-len(examples.states) :] = False
    corrected = _prepend_tables(tables, rules.table, probes, is_free, actions)
    return corrected if len(corrected) <= max_rules else None


def create_anchors(states: Floats, encoded_actions: Floats) -> Demonstrations:
    """Return demonstrations that preserve a policy's actions, with less weight than examples."""
    return Demonstrations(states, encoded_actions, np.full(len(states), ANCHOR_WEIGHT, np.float32))


def mix_examples(examples: Demonstrations, anchors: Demonstrations) -> Demonstrations:
    """Join both. Few examples are repeated, or cross-validation would take them as noise."""
    ratio = anchors.sample_weights.sum() / examples.sample_weights.sum()
    if (repeat_count := round(float(_MIN_EXAMPLE_WEIGHT * ratio))) < 2:
        return anchors.append_rows(examples)
    repeated = examples.select_rows(np.arange(len(examples.states)).repeat(repeat_count))
    mixed = anchors.append_rows(repeated)
    return mixed.select_rows(np.random.default_rng(0).permutation(len(mixed.states)))


def _compute_squared_distances(first: Doubles, second: Doubles) -> Doubles:
    distances: Doubles = (first**2).sum(axis=1)[:, None] - 2 * first @ second.T
    distances += (second**2).sum(axis=1)
    return distances


def _split_clusters(
    states: Floats, is_required: Bools, probes: Floats, margins: Doubles
) -> Iterator[Ints]:
    """Yield the rows of each cluster with a required row. A gap with probes separates clusters."""
    sorted_probes, stack = np.sort(probes.T.astype(np.float64)), [np.arange(len(states))]
    while stack:
        if not is_required[rows := stack.pop()].any():
            continue
        best_count, is_below = 0, np.ones(len(rows), bool)
        for feature, values in enumerate(np.sort(states[rows].T.astype(np.float64))):
            column, margin = sorted_probes[feature], margins[feature]
            counts = column.searchsorted(values[1:] - margin)
            counts -= column.searchsorted(values[:-1] + margin, "right")
            if counts.max(initial=0) > best_count:
                best_count = counts.max()
                is_below = states[rows, feature] <= values[counts.argmax()]
        if best_count:
            stack += rows[is_below], rows[~is_below]
        else:
            yield rows


def _compute_box(states: Floats, margins: Doubles, is_integer: Bools) -> tuple[Floats, Floats]:
    """Return bounds with few digits that are at most margins beyond states."""
    low, high = states.min(axis=0), states.max(axis=0)
    steps = np.where(is_integer, np.maximum(margins, 1), np.where(margins > 0, margins / 2, 1))
    steps = 10 ** np.floor(np.log10(steps))
    limit = np.finfo(np.float32).max
    lower = np.minimum(np.ceil((low - margins) / steps) * steps, low).clip(-limit) + 0.0
    upper = np.maximum(np.floor((high + margins) / steps) * steps, high).clip(max=limit)
    return lower.astype(np.float32), upper.astype(np.float32)


def _select_bounds(lower: Floats, upper: Floats, probes: Floats) -> tuple[Floats, Floats]:
    """Return few of the bounds, selected greedily, that exclude the same probes as all of them."""
    violations, is_kept = (
        np.hstack([probes < lower, probes > upper]),
        np.zeros(2 * len(lower), bool),
    )
    while violations.any():
        is_kept[index := violations.sum(axis=0).argmax()] = True
        violations = violations[~violations[:, index]]
    has_lower, has_upper = is_kept.reshape(2, -1)
    is_equality = (lower == upper) & (has_lower | has_upper)
    return (
        np.where(has_lower | is_equality, lower, -np.inf),
        np.where(has_upper | is_equality, upper, np.inf),
    )


def _prepend_tables(
    tables: list[RuleTable], old: RuleTable, probes: Floats, is_free: Bools, actions: ActionEncoder
) -> RuleList:
    """Omit the rows of old that lose probes to tables, and keep none but those in is_free.

    is_free marks the probes whose action may change.
    """
    is_overridden = np.zeros((len(actions.columns), len(probes)), bool)
    for table in tables:
        for branch, is_match in match_rows(table, probes):
            is_overridden[branch] |= is_match
    is_undecided, is_kept = np.ones_like(is_overridden), np.diff(old.branches, append=-1) != 0
    for row, (branch, is_match) in enumerate(match_rows(old, probes)):
        is_decided = is_undecided[branch] & is_match
        is_lost = is_overridden[branch, is_decided]
        is_kept[row] |= not (is_lost.any() and (is_lost | is_free[is_decided]).all())
        is_undecided[branch] &= ~is_match
    return merge_tables([*tables, select_rows(old, np.flatnonzero(is_kept))], actions)
