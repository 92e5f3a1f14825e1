import numpy as np
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import seed as set_seed
from hypothesis import strategies as st

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.induction.action_models import FormulaModel, RankingModel
from tiercel.induction.condition_search import Samples
from tiercel.induction.local_search import LocalSearch, SearchRule
from tiercel.induction.rule_conversion import RuleTableBuilder
from tiercel.policy.box_rule import LinearCondition
from tiercel.policy.rule_list import RuleList

FEATURES = [
    *(Column(name, -np.inf, np.inf, False) for name in ("x", "y", "ammo")),
    Column("kind", 0, 2, True, ("archer", "wolf", "knight")),
]


def create_samples(generator, sample_count, scale=1):
    numbers = scale * generator.uniform(-1, 1, (sample_count, 2))
    integers = generator.integers([50, 3], size=(sample_count, 2))
    samples = Samples(np.hstack([numbers, integers], dtype=np.float32), FEATURES, 3)
    list(samples.prepare())
    return samples


def build_rule_list(samples, rules, action_masks, actions):
    builder = RuleTableBuilder(samples, action_masks, np.zeros(len(action_masks)), actions)
    list(builder.add_rules(rules, [0]))
    return RuleList([builder.build_table()], actions)


@set_seed(0)
@settings(max_examples=60, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    sample_count=st.sampled_from([1, 2, 200]),
    scale=st.sampled_from([0, 1e-44, 1e-20, 1, 3e38]),
    loss_scale=st.sampled_from([0, 1]),
    is_continuous=st.booleans(),
)
def test_search_invariants(seed, sample_count, scale, loss_scale, is_continuous):
    generator, rule_cost, rows = np.random.default_rng(seed), 0.5, np.arange(sample_count)
    samples = create_samples(generator, sample_count, scale)
    inputs = samples.states / np.array([scale or 1, scale or 1, 50, 2]) - [0, 0, 0.5, 0.5]
    scores = inputs @ generator.normal(size=(4, 3))
    actions = ActionEncoder(Box(-1, 1) if is_continuous else Discrete(3))
    masks = np.tile(actions.full_mask, (sample_count, 1))
    if is_continuous:
        targets, weights = scores.max(axis=1).clip(-1, 1), np.full(sample_count, 1.0 * loss_scale)
        model = FormulaModel(samples, targets, weights, -1, 1)
    else:
        masks[:, 0] = generator.random(sample_count) < 0.7
        regrets = loss_scale * masks * (scores.max(axis=1, keepdims=True) - scores)
        model = RankingModel(regrets, masks)
    search, objective = LocalSearch(samples, [model], [], rule_cost, 8, generator), np.inf
    for _ in range(3):
        list(search.improve())
        previous_objective, objective = objective, search.compute_objective(rule_cost)
        assert objective <= previous_objective + 1e-9
    rules = build_rule_list(samples, search.rules, masks, actions)
    played = rules.select_actions(samples.states, masks)[:, 0]
    if is_continuous:
        losses = weights * (played / 2 - 1 - targets) ** 2
    else:
        losses = regrets[rows, played.astype(int)]
    expected = np.select(
        [rule.select_matches(rows >= 0) for rule in search.rules],
        [rule.losses for rule in search.rules],
    )
    if not is_continuous:  # A fallback costs a quarter of a random action's mean regret.
        named = [np.full(sample_count, rule.actions[0].value[0]) for rule in search.rules]
        named = np.select([rule.select_matches(rows >= 0) for rule in search.rules], named)
        losses += (played != named) * np.mean(regrets.sum(axis=1) / masks.sum(axis=1)) / 4
    np.testing.assert_allclose(losses, expected, atol=1e-5)
    table = rules.table
    assert table.support.all()
    assert not table.linear_weights[:, 3:].any()
    assert not table.formula_weights[:, 3:].any()
    bounds = np.hstack([table.lower[:, 2:4], table.upper[:, 2:4]])
    assert (bounds == np.floor(bounds)).all()


def test_empty_shadowed_and_unreachable_rules_are_omitted():
    samples, masks = create_samples(np.random.default_rng(0), 100), np.ones((100, 3), bool)
    model = RankingModel(np.zeros((100, 3)), masks)

    def create_rule(action_index, *intervals):
        bounds = [LinearCondition(((0, 1.0),), *np.float32(interval)) for interval in intervals]
        action = model.create_action(np.roll(np.arange(3), -action_index))
        return SearchRule(tuple(map(samples.create_condition, bounds)), (action,))

    rules = [
        create_rule(2, (0.5, np.inf), (-np.inf, 0)),
        create_rule(0, (0, np.inf)),
        create_rule(2, (0.5, np.inf)),
        create_rule(1, (-np.inf, 0)),
        create_rule(2),
    ]
    first, last = build_rule_list(samples, rules, masks, ActionEncoder(Discrete(3))).box_rules
    assert (first.encoded_action, last.encoded_action) == (0, 1)
    assert last.is_unconditional
